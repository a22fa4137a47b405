"""Cuts a model's step into the subgraphs that lie between its library calls, and keeps the heaviest."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from .case import Operand, Subgraph
from .record import Call, Recorder
from .zoo import Step


def harvest(name: str, step: Step, device: str) -> list[Subgraph]:
    """One for each distinct sequence of operators, at its heaviest shapes. Those that move most bytes come first."""
    with Recorder(device) as recorder:
        result = step.forward(step.target)
    calls = _needed(recorder.calls, recorder.numbers.get(result))
    uses = Counter(number for call in calls for number in call.operands)
    uses[recorder.numbers.get(result)] += 1
    copies: dict[object, list[Subgraph]] = defaultdict(list)
    for region in _regions(calls):
        if found := _subgraph(region, recorder.values, uses, step.trains):
            copies[found.source, *((one.shape, one.strides, one.dtype) for one in found.operands)].append(found)
    counted = [replace(same[0], count=len(same)) for same in copies.values()]
    forms: dict[str, Subgraph] = {}
    for one in sorted(counted, key=lambda one: -one.count * one.moved):
        forms.setdefault(re.sub(r"\d+", "", one.source), one)
    return [replace(one, name=f"{name}/{rank}") for rank, one in enumerate(forms.values())]


def _defined(call: Call) -> tuple[int, ...]:
    return (*call.results, *call.updates.values())


def _needed(calls: Sequence[Call], result: int | None) -> list[Call]:
    live, kept = {result}, []
    for call in reversed(calls):
        if call.updates or live.intersection(call.results):
            live.update(call.operands)
            kept.append(call)
    return kept[::-1]


def _regions(calls: Sequence[Call]) -> Iterable[list[Call]]:
    """Fusible calls that share values and have equally many library calls before them, so none lies between two."""
    depths: dict[int, int] = defaultdict(int)
    parents = list(range(len(calls)))
    first_to_touch: dict[tuple[int, int], int] = {}

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = position = parents[parents[position]]
        return position

    for position, call in enumerate(calls):
        depth = max((depths[number] for number in call.operands), default=0)
        depths |= dict.fromkeys(_defined(call), depth + (not call.is_fusible))
        for number in (*call.operands, *_defined(call)) if call.is_fusible else ():
            parents[root(position)] = root(first_to_touch.setdefault((depth, number), position))
    regions: dict[int, list[Call]] = defaultdict(list)
    for position, call in enumerate(calls):
        if call.is_fusible:
            regions[root(position)].append(call)
    return regions.values()


def _subgraph(region: list[Call], values: Sequence[Operand], uses: Counter[int], trains: bool) -> Subgraph | None:
    inside = Counter(number for call in region for number in call.operands)
    outputs = {number for call in region for number in _defined(call) if uses[number] > inside[number]}
    calls = _without_last_views(region, outputs)
    if all(call.is_view for call in calls):
        return None
    defined = {number for call in calls for number in _defined(call)}
    inputs = list(dict.fromkeys(number for call in calls for number in call.operands if number not in defined))
    operands = [replace(values[number], requires_grad=trains and values[number].requires_grad) for number in inputs]
    names = {number: f"a{position}" for position, number in enumerate(inputs)}
    lines = [f"def subgraph({', '.join(names.values())}):"]
    overwritten = []
    for call in calls:
        for old in set(call.updates).intersection(inputs):
            if operands[inputs.index(old)].requires_grad:  # Autograd lets nothing overwrite a leaf.
                lines.append(f"{names[old]} = {names[old]}.clone()")
            elif not call.is_partial:
                overwritten.append(old)
        text = "".join(names[int(piece)] if k % 2 else piece for k, piece in enumerate(call.text.split("$")))
        names |= {number: f"v{len(names) - len(inputs) + k}" for k, number in enumerate(call.results)}
        names |= {new: names[old] for old, new in call.updates.items()}
        targets = ", ".join(names[number] for number in call.results) + ("" if call.returns_tensor else ",")
        lines.append(f"{targets} = {text}" if call.results else text)
    returned = sorted(outputs & defined)
    lines.append(f"return [{', '.join(names[number] for number in returned)}]")
    # What is updated in place is counted once, above.
    updated = {names[number] for number in inputs if not operands[inputs.index(number)].requires_grad}
    written = [values[number] for number in returned if names[number] not in updated]
    moved = sum(_bytes_read(number, calls, values) for number in inputs)
    moved += sum(one.nbytes for one in (*written, *(values[number] for number in overwritten)))
    moved += sum(one.nbytes for one in (*written, *operands) if trains and one.requires_grad)
    return Subgraph("", "\n    ".join(lines), tuple(operands), moved) if inputs else None


def _without_last_views(region: Sequence[Call], outputs: set[int]) -> list[Call]:
    """A view that only leaves the region belongs to the library call that reads it. Its base joins the `outputs`."""
    kept: list[Call] = []
    read: set[int] = set()
    for call in reversed(region):
        if call.is_view and not read.intersection(call.results):
            outputs.update(call.operands)
        else:
            kept.append(call)
            read.update(call.operands)
    return kept[::-1]


def _bytes_read(number: int, calls: Collection[Call], values: Sequence[Operand]) -> int:
    readers = [call for call in calls if number in call.operands]
    if not all(call.is_partial for call in readers):
        return values[number].nbytes
    return min(values[number].nbytes, sum(values[result].nbytes for call in readers for result in call.results))
