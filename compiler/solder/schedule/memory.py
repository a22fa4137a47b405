"""Decides when each buffer is allocated and released, and which ones reuse the memory of a dead one."""

from collections import defaultdict
from dataclasses import dataclass, replace

from solder.ir.memory import Buffer, replace_buffers_in_views
from solder.ir.program import Allocate, Handle, Program, Release, Step
from solder.schedule.buffers import replace_buffers
from solder.schedule.liveness import Headroom, Hold
from solder.schedule.ownership import escaped_arguments


@dataclass
class _LiveRange:
    first: int
    last: int


def plan_memory(program: Program) -> Program:
    live = _live_ranges(program)
    reuses = _plan_reuse(program, live)
    for buffer, reused in reuses.items():
        live[reused].last = max(live[reused].last, live.pop(buffer).last)
    allocated: dict[int, list[Buffer]] = defaultdict(list)
    released: dict[int, list[Buffer | Handle]] = defaultdict(list)
    for variable, span in live.items():
        released[span.last].append(variable)
        if isinstance(variable, Buffer) and variable not in program.external:
            allocated[span.first].append(variable)
    steps: list[Step] = []
    for position, step in enumerate(program.steps):
        steps += map(Allocate, allocated[position])
        steps.append(replace_buffers(step, reuses))
        if released[position] and position < len(program.steps) - 1:
            steps.append(Release(tuple(released[position])))
    return replace(program, steps=tuple(steps), outputs=replace_buffers_in_views(program.outputs, reuses))


def _live_ranges(program: Program) -> dict[Buffer | Handle, _LiveRange]:
    live: dict[Buffer | Handle, _LiveRange] = {}
    for position, step in enumerate(program.steps):
        for variable in (*step.reads, *step.writes):
            if isinstance(variable, Buffer | Handle):
                live.setdefault(variable, _LiveRange(position, position)).last = position
    for variable in program.returned:
        live.setdefault(variable, _LiveRange(0, 0)).last = len(program.steps)
    return live


def _plan_reuse(program: Program, live: dict[Buffer | Handle, _LiveRange]) -> dict[Buffer, Buffer]:
    """Maps a buffer to the earlier one whose memory it reuses."""
    owned = {item: span for item, span in live.items() if isinstance(item, Buffer) and item not in program.external}
    escaped = escaped_arguments(program)
    headroom = Headroom(program)
    reuses: dict[Buffer, Buffer] = {}
    pools: dict[object, list[Buffer]] = defaultdict(list)  # By dtype and size, the latest user of each allocation.
    for buffer, span in owned.items():
        pool = pools[buffer.dtype, buffer.size]
        dead = (old for old in pool if owned[old].last < span.first)
        old = max(dead, key=lambda item: owned[item].last, default=None)
        if old and headroom.claim([Hold(owned[old].last + 1, span.first, buffer.bytes)]):
            reuses[buffer] = reuses.get(old, old)
            pool.remove(old)
        if buffer not in escaped:
            pool.append(buffer)
    return reuses
