"""Fusion. Every pair of kernels that shares memory is a candidate, and those that save the most bytes go first."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from solder.errors import blame
from solder.ir.effects import Check
from solder.ir.index import Symbol, volume
from solder.ir.memory import Buffer
from solder.ir.program import Call, Kernel, Program, Step
from solder.schedule.inline import drop_dead_stores
from solder.schedule.merge import Refused, access_pattern, merge, merge_horizontally
from solder.schedule.traffic import bytes_touched, footprint, launch_bytes, reduces_across_rows
from solder.target import Target


def fuse(program: Program, target: Target) -> Program:
    return _fuse_horizontally(drop_dead_stores(group(program, target)), target)


def _fuse_horizontally(program: Program, target: Target) -> Program:
    """Joins independent kernels with loops of equal lengths, if each takes less time than its launch."""
    groups = _Groups(program)
    latest: dict[object, int] = {}
    for position, step in enumerate(program.steps):
        if not isinstance(step, Kernel) or step.dot or step.checks or step.scans or step.may_collide:
            continue
        if bytes_touched(step.accesses) <= launch_bytes(target) / 2:
            loops = volume(step.axes), volume(step.reduced), reduces_across_rows(step)
            if loops in latest:
                groups.join(latest[loops], position, merge_horizontally)
            latest[loops] = position
    return replace(program, steps=tuple(groups.in_order()))


def group(program: Program, target: Target) -> Program:
    """The fused program, in which every intermediate result is still stored."""
    groups = _Groups(program)
    pending = [(pair.earlier, pair.later) for pair in sorted(_candidates(program.steps, target))]
    # One fusion can clear the way for another that was refused before it.
    while True:
        refusals = {pair: refusal for pair in pending if (refusal := groups.join(*pair))}
        if len(refusals) == len(pending):
            break
        pending = list(refusals)
    return replace(program, steps=tuple(groups.in_order()), refusals=tuple(dict.fromkeys(refusals.values())))


class _Pair(NamedTuple):
    """Two steps that might fuse. The most promising pair sorts first."""

    last_resort: bool
    change_in_bytes: int
    earlier: int
    later: int


def _candidates(steps: Sequence[Step], target: Target) -> Iterator[_Pair]:
    # Positions of steps: the last to write each buffer, and the last to read and first to check each access pattern.
    writer: dict[Buffer, int] = {}
    reader: dict[object, int] = {}
    checker: dict[object, int] = {}
    columnwise: set[int] = set()
    for position, step in enumerate(steps):
        # On a CPU a program can catch the error, so the check must fail before the work that it guards.
        if not isinstance(step, Kernel) or (step.checks and target.language == "cpp"):
            continue
        saved: dict[int, int] = defaultdict(int)
        for load in step.loads:
            if load.view.buffer in writer:
                saved[writer[load.view.buffer]] += 2 * footprint(load)  # The load, and usually the store too.
            if step.dot or not (found := access_pattern(load, step)):
                continue
            if step.checks:
                checker.setdefault(found.elements, position)
            elif found.elements in checker:
                saved[checker.pop(found.elements)] += launch_bytes(target)
            # Kernels that merely share a bias or a scalar gain nothing from being tied to one loop order.
            if len(found.axes) == len(step.axes + step.reduced):
                if reader.get(found.elements, position) != position:
                    saved[reader[found.elements]] += footprint(load)
                reader[found.elements] = position
        writer |= dict.fromkeys(step.writes, position)
        # A GPU program that sums columns has few registers to spare, so other work goes there only as a last resort.
        if target.language == "triton" and not step.dot and reduces_across_rows(step):
            columnwise.add(position)
        for earlier, size in saved.items():
            yield _Pair(earlier in columnwise or position in columnwise, -size, earlier, position)


def _dependencies(program: Program) -> Iterator[set[int]]:
    """For each step, the earlier ones that must run before it."""
    writer: dict[object, int] = {}
    readers: dict[object, list[int]] = defaultdict(list)
    for position, step in enumerate(program.steps):
        reads: set[object] = {item.root if isinstance(item, Buffer) else item for item in step.reads}
        writes: set[object] = {item.root if isinstance(item, Buffer) else item for item in step.writes}
        # The classes Symbol, Call and Check serve as pseudo-buffers that order steps. Any step may use any size
        # bound before it, and calls keep their order for the sake of random numbers and side effects.
        reads.add(Symbol)
        if isinstance(step, Call):
            writes.add(Call)
        # What follows a failed check must leave the inputs and the random state alone.
        if isinstance(step, Kernel) and step.checks:
            writes.add(Check)
        elif isinstance(step, Call) or not program.external.isdisjoint(step.writes):
            reads.add(Check)
        needs = {writer[item] for item in reads | writes if item in writer}
        for item in writes:
            needs.update(readers.pop(item, ()))
        for item in reads - writes:
            readers[item].append(position)
        writer |= dict.fromkeys(writes, position)
        if any(isinstance(item, Symbol) for item in writes) or (isinstance(step, Call) and step.guards):
            writer[Symbol] = position
        yield needs


class _Groups:
    """The dependency graph, in which fused steps are one vertex, numbered by the last of them."""

    def __init__(self, program: Program) -> None:
        self.steps = dict(enumerate(program.steps))
        self.needs = dict(enumerate(_dependencies(program)))
        self.merged_into = list(self.steps)
        self.refused: dict[tuple[Step, Step], str] = {}

    def group_of(self, position: int) -> int:
        while self.merged_into[position] != position:
            self.merged_into[position] = self.merged_into[self.merged_into[position]]
            position = self.merged_into[position]
        return position

    def needed_by(self, group: int) -> set[int]:
        self.needs[group] = {self.group_of(position) for position in self.needs[group]} - {group}
        return self.needs[group]

    def waits_indirectly(self, group: int, on: int) -> bool:
        seen = self.needed_by(group) - {on}
        frontier = list(seen)
        while frontier:
            earlier = self.needed_by(frontier.pop())
            if on in earlier:
                return True
            frontier += earlier - seen
            seen |= earlier
        return False

    def join(self, a: int, b: int, how: Callable[[Kernel, Kernel], Kernel] = merge) -> str | None:
        """Fuse the groups of two steps. Returns the reason if they stay apart."""
        a, b = self.group_of(a), self.group_of(b)
        if a == b:
            return None
        if b in self.needed_by(a):
            a, b = b, a
        first, second = self.steps[a], self.steps[b]
        assert isinstance(first, Kernel) and isinstance(second, Kernel)
        if (first, second) in self.refused:
            return self.refused[first, second]
        try:
            with blame(first.origins + second.origins):
                merged = how(first, second)
            if self.waits_indirectly(b, a) or self.waits_indirectly(a, b):
                raise Refused("another step has to run between them")
        except Refused as reason:
            self.refused[first, second] = f"{_label(first)} and {_label(second)}: {reason}"
            return self.refused[first, second]
        gone, kept = sorted((a, b))
        del self.steps[gone]
        self.steps[kept], self.merged_into[gone] = merged, kept
        self.needs[kept] |= self.needs.pop(gone)
        return None

    def in_order(self) -> Iterator[Step]:
        """As close to the original order as the dependencies allow."""
        waiting = {group: len(self.needed_by(group)) for group in self.steps}
        unlocks = defaultdict(list)
        for group in self.steps:
            for earlier in self.needs[group]:
                unlocks[earlier].append(group)
        ready = sorted(group for group, count in waiting.items() if not count)
        while ready:
            group = heapq.heappop(ready)
            yield self.steps[group]
            for later in unlocks[group]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, later)


def _label(kernel: Kernel) -> str:
    return f"{kernel.writes[-1].name if kernel.writes else 'a check'} ({kernel.origins[-1]})"
