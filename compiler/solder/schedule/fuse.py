"""Fusion. Pairs a kernel with the last writer and last reader of what it loads, and merges pairs in order of gain."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from solder.errors import blame
from solder.ir.index import Symbol, volume
from solder.ir.memory import Buffer
from solder.ir.program import Call, Kernel, Program, Step
from solder.schedule.inline import drop_dead_stores
from solder.schedule.merge import Refused, access_pattern, merge, merge_horizontally
from solder.schedule.stencil import sliding_axes
from solder.schedule.traffic import bytes_touched, footprint, is_outer_reduction, launch_bytes
from solder.target import Target

# Steps read and write these tokens as if they were buffers, which orders them where memory does not.
_SIZES, _CALLS, _CHECKS = "sizes", "calls", "checks"
_MAX_ROW_OF_STENCILS = 2048


def fuse(program: Program, target: Target) -> Program:
    fused = drop_dead_stores(group(program, target))
    return _fuse_horizontally(fused, target) if target.language == "cpp" else fused  # A GPU has combo kernels.


def _fuse_horizontally(program: Program, target: Target) -> Program:
    """Merges independent kernels with loops of equal lengths, if each takes at most half the time of a launch."""
    groups = _Groups(program)
    latest: dict[object, int] = {}
    for position, step in enumerate(program.steps):
        if not isinstance(step, Kernel) or step.template or step.checks or step.has_scan or step.may_collide:
            continue
        if bytes_touched(step.accesses) <= launch_bytes(target) / 2:
            loops = volume(step.axes), volume(step.reduced), is_outer_reduction(step)
            if loops in latest:
                with suppress(Refused):
                    groups.fuse(latest[loops], position, merge_horizontally)
            latest[loops] = position
    return replace(program, steps=tuple(groups.in_order()))


def group(program: Program, target: Target) -> Program:
    """The fused program, in which every intermediate result is still stored."""
    groups = _Groups(program)
    pending = [(pair.earlier, pair.later) for pair in sorted(_candidates(program.steps, target))]
    # One fusion can clear the way for another that was refused before it.
    while True:
        refusals = {}
        for pair in pending:
            try:
                groups.fuse(*pair)
            except Refused as reason:
                refusals[pair] = str(reason)
        if len(refusals) == len(pending):
            break
        pending = list(refusals)
    return replace(program, steps=tuple(groups.in_order()), refusals=tuple(dict.fromkeys(refusals.values())))


class _Pair(NamedTuple):
    """Two steps that might fuse. Sorting puts last resorts last, and otherwise the most bytes saved first."""

    last_resort: bool
    change_in_bytes: int
    earlier: int
    later: int


def _candidates(steps: Sequence[Step], target: Target) -> Iterator[_Pair]:
    # Positions of steps: the last to write each buffer, and the last to read and first to check each access pattern.
    writer: dict[Buffer, int] = {}
    reader: dict[object, int] = {}
    checker: dict[object, int] = {}
    outer_reductions: set[int] = set()
    stencils: set[int] = set()
    for position, step in enumerate(steps):
        # On a CPU the caller can catch the error, so the check must fail before the work that it guards.
        if not isinstance(step, Kernel) or (step.checks and target.language == "cpp"):
            continue
        saved: dict[int, int] = defaultdict(int)
        for load in step.loads:
            if load.view.buffer in writer:
                saved[writer[load.view.buffer]] += 2 * footprint(load)  # The load, and usually the store too.
            if step.template or not (found := access_pattern(load, step)):
                continue
            # A bounds check fuses into the next kernel that loads the same indices, which saves its launch.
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
        # A GPU's outer reduction has few registers to spare, so other work goes there only as a last resort.
        if target.language == "triton" and not step.template and is_outer_reduction(step):
            outer_reductions.add(position)
        elif target.language == "triton" and not step.reduced and sliding_axes(step):
            stencils.add(position)
        for earlier, size in saved.items():
            is_long = volume(step.reduced).hint > _MAX_ROW_OF_STENCILS
            if (is_long or position in outer_reductions) and earlier in stencils:  # It needs its patches.
                continue
            yield _Pair(earlier in outer_reductions or position in outer_reductions, -size, earlier, position)


def dependencies(program: Program) -> Iterator[set[int]]:
    """For each step, the earlier ones that must run before it."""
    writer: dict[object, int] = {}
    readers: dict[object, list[int]] = defaultdict(list)
    for position, step in enumerate(program.steps):
        reads: set[object] = {item.root if isinstance(item, Buffer) else item for item in step.reads}
        writes: set[object] = {item.root if isinstance(item, Buffer) else item for item in step.writes}
        reads.add(_SIZES)  # Any step may use any size bound before it.
        if isinstance(step, Call):  # Calls keep their order, for random numbers and side effects.
            writes.add(_CALLS)
        # What follows a failed check must leave the inputs and the random state alone.
        if isinstance(step, Kernel) and step.checks:
            writes.add(_CHECKS)
        elif isinstance(step, Call) or not program.external.isdisjoint(step.writes):
            reads.add(_CHECKS)
        needs = {writer[item] for item in reads | writes if item in writer}
        for item in writes:
            needs.update(readers.pop(item, ()))
        for item in reads - writes:
            readers[item].append(position)
        writer |= dict.fromkeys(writes, position)
        if any(isinstance(item, Symbol) for item in writes) or (isinstance(step, Call) and step.is_assertion):
            writer[_SIZES] = position
        yield needs


class _Groups:
    """The dependency graph, in which fused steps are one vertex, numbered by the last of them."""

    def __init__(self, program: Program) -> None:
        self.steps = dict(enumerate(program.steps))
        self.needs = dict(enumerate(dependencies(program)))
        self.merged_into = list(self.steps)
        self.refused: dict[tuple[Step, Step], str] = {}

    def group_of(self, position: int) -> int:
        while self.merged_into[position] != position:
            self.merged_into[position] = self.merged_into[self.merged_into[position]]
            position = self.merged_into[position]
        return position

    def predecessors(self, group: int) -> set[int]:
        self.needs[group] = {self.group_of(position) for position in self.needs[group]} - {group}
        return self.needs[group]

    def waits_indirectly(self, group: int, on: int) -> bool:
        seen = self.predecessors(group) - {on}
        frontier = list(seen)
        while frontier:
            earlier = self.predecessors(frontier.pop())
            if on in earlier:
                return True
            frontier += earlier - seen
            seen |= earlier
        return False

    def fuse(self, a: int, b: int, how: Callable[[Kernel, Kernel], Kernel] = merge) -> None:
        """Make one group of the groups of two steps, or raise `Refused`."""
        a, b = self.group_of(a), self.group_of(b)
        if a == b:
            return
        if b in self.predecessors(a):
            a, b = b, a
        first, second = self.steps[a], self.steps[b]
        assert isinstance(first, Kernel) and isinstance(second, Kernel)
        if (first, second) in self.refused:
            raise Refused(self.refused[first, second])
        try:
            with blame(first.origins + second.origins):
                merged = how(first, second)
            if self.waits_indirectly(b, a) or self.waits_indirectly(a, b):
                raise Refused("another step has to run between them")
        except Refused as reason:
            self.refused[first, second] = f"{_label(first)} and {_label(second)}: {reason}"
            raise Refused(self.refused[first, second]) from None
        gone, kept = sorted((a, b))
        del self.steps[gone]
        self.steps[kept], self.merged_into[gone] = merged, kept
        self.needs[kept] |= self.needs.pop(gone)

    def in_order(self) -> Iterator[Step]:
        """As close to the original order as the dependencies allow."""
        sorter = TopologicalSorter({group: self.predecessors(group) for group in self.steps})
        sorter.prepare()
        ready: list[int] = []
        while sorter.is_active():
            for group in sorter.get_ready():
                heapq.heappush(ready, group)
            earliest = heapq.heappop(ready)
            yield self.steps[earliest]
            sorter.done(earliest)


def _label(kernel: Kernel) -> str:
    return f"{kernel.writes[-1].name if kernel.writes else 'a check'} ({kernel.origins[-1]})"
