"""Decides when each buffer is allocated and released, and which ones reuse another's memory."""

from collections import defaultdict
from dataclasses import dataclass, replace

from solder.ir.memory import Buffer, replace_buffers_in_views
from solder.ir.program import Allocate, Call, Handle, Kernel, Program, Release, Step
from solder.schedule.buffers import replace_buffers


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
    # What a call returns may alias its arguments, and outlive them.
    escaped = {item for step in program.steps if isinstance(step, Call) and step.result for item in step.reads}
    live_bytes = [0] * (len(program.steps) + 1)
    for buffer, span in owned.items():
        for position in range(span.first, span.last + 1):
            live_bytes[position] += buffer.bytes
    peak = max(live_bytes)

    reuses: dict[Buffer, Buffer] = {}
    pools: dict[object, list[Buffer]] = defaultdict(list)  # By dtype and size, the latest user of each allocation.
    for buffer, span in owned.items():
        step, pool = program.steps[span.first], pools[buffer.dtype, buffer.size]
        in_place = (old for old in pool if owned[old].last == span.first and _may_overwrite(step, old, buffer))
        dead = (old for old in pool if owned[old].last < span.first)
        if old := next(in_place, None) or max(dead, key=lambda item: owned[item].last, default=None):
            idle = range(owned[old].last + 1, span.first)
            # Holding on to idle memory must not raise the peak.
            if all(live_bytes[position] + buffer.bytes <= peak for position in idle):
                for position in idle:
                    live_bytes[position] += buffer.bytes
                if owned[old].last == span.first:
                    live_bytes[span.first] -= buffer.bytes
                reuses[buffer] = reuses.get(old, old)
                pool.remove(old)
        if buffer not in escaped:
            pool.append(buffer)
    return reuses


def _may_overwrite(step: Step, old: Buffer, new: Buffer) -> bool:
    if not isinstance(step, Kernel) or old in step.writes:
        return False
    return all(step.reads_only_where_it_writes(old, store) for store in step.stores if store.view.buffer is new)
