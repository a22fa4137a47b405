"""When each allocation is in use, and how much more memory can be held at each step without raising the peak."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from operator import ge
from typing import NamedTuple

from solder.ir.memory import Buffer
from solder.ir.program import Call, Handle, Program
from solder.runtime import tensors

_UNPACKING = (tensors.item, tensors.conform, tensors.restore)
BEFORE_THE_CALL = -1


class Hold(NamedTuple):
    """Memory that is in use from step `first` up to, but not including, step `end`."""

    first: int
    end: int
    bytes: int


def uses_of_allocations(program: Program) -> dict[Buffer, list[int]]:
    """The steps that need each allocation that the program may free, in order.

    Guarded inputs are left out, as their caller holds them. A backward pass's inputs start `BEFORE_THE_CALL`.
    """
    made_at: dict[object, int] = {item: BEFORE_THE_CALL for item in program.inputs if isinstance(item, Handle)}
    uses: dict[Buffer, list[int]] = defaultdict(list)
    unpacked: dict[object, Buffer] = {}

    def allocations(items: Iterable[object]) -> Iterable[Buffer]:
        """Library calls and the caller may get the handle from which a buffer was unpacked."""
        buffers = (unpacked.get(item, item) for item in items)
        return dict.fromkeys(buffer.root for buffer in buffers if isinstance(buffer, Buffer))

    for position, step in enumerate(program.steps):
        if isinstance(step, Call) and step.result:
            # A library's result exists from the call on, and not only once it is unpacked.
            is_unpacked = step.function in _UNPACKING and step.reads[0] in made_at
            made_at[step.result] = made_at[step.reads[0]] if is_unpacked else position
            if isinstance(step.result, Buffer) and not step.result.base:
                uses[step.result].append(made_at[step.result])
                if is_unpacked:
                    unpacked[step.reads[0]] = step.result
        for root in allocations((*step.reads, *step.writes)):
            uses[root].append(position)
    for root in allocations(program.returned):
        uses[root].append(len(program.steps))
    inputs = set(program.inputs)
    return {buffer: positions for buffer, positions in uses.items() if buffer not in inputs}


def bytes_in_use(holds: Iterable[Hold], steps: int) -> list[int]:
    changes = [0] * (steps + 2)
    for first, end, size in holds:
        changes[max(first, 0)] += size
        changes[end] -= size
    return list(accumulate(changes))[: steps + 1]


class Headroom:
    """The distance to the peak at each step."""

    def __init__(self, program: Program, slack: int = 0) -> None:
        self.uses = uses_of_allocations(program)
        steps = len(program.steps)
        holds = [Hold(uses[0], uses[-1] + 1, buffer.bytes) for buffer, uses in self.uses.items()]
        # A saved activation is freed after its last use, and a saved weight is not. They look alike, so allow for both.
        if_freed = bytes_in_use(holds, steps)
        if_kept = bytes_in_use((hold for hold in holds if hold.first != BEFORE_THE_CALL), steps)
        peaks = max(if_freed), max(if_kept)
        self._room = [min(peaks[0] - a, peaks[1] - b) + slack for a, b in zip(if_freed, if_kept, strict=True)]

    def claim(self, holds: list[Hold]) -> bool:
        """Takes the memory if it all fits. A hold of negative size gives some back."""
        if not holds:
            return True
        start, end = min(hold.first for hold in holds), max(hold.end for hold in holds)
        wanted = bytes_in_use((Hold(first - start, last - start, size) for first, last, size in holds), end - start - 1)
        if not all(map(ge, self._room[start:end], wanted)):
            return False
        self._room[start:end] = [room - size for room, size in zip(self._room[start:end], wanted, strict=True)]
        return True
