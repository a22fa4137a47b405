"""Decides when each buffer is allocated and released, and which ones take over another's memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from solder.ir.memory import Buffer
from solder.ir.program import Allocate, Call, Handle, Kernel, Program, Release, Step
from solder.schedule.rehouse import rehouse, rehouse_views


@dataclass
class _Life:
    first: int
    last: int


def plan_memory(program: Program) -> Program:
    lives = _lives(program)
    homes = _assign_homes(program, lives)
    for tenant, home in homes.items():
        lives[home].last = max(lives[home].last, lives.pop(tenant).last)
    born: dict[int, list[Buffer]] = defaultdict(list)
    dying: dict[int, list[Buffer | Handle]] = defaultdict(list)
    for variable, life in lives.items():
        dying[life.last].append(variable)
        if isinstance(variable, Buffer) and variable not in program.borrowed:
            born[life.first].append(variable)
    steps: list[Step] = []
    for position, step in enumerate(program.steps):
        steps += [*map(Allocate, born[position]), rehouse(step, homes)]
        if dying[position] and position < len(program.steps) - 1:
            steps.append(Release(tuple(dying[position])))
    return replace(program, steps=tuple(steps), outputs=rehouse_views(program.outputs, homes))


def _lives(program: Program) -> dict[Buffer | Handle, _Life]:
    lives: dict[Buffer | Handle, _Life] = {}
    for position, step in enumerate(program.steps):
        for variable in (*step.reads, *step.writes):
            if isinstance(variable, Buffer | Handle):
                lives.setdefault(variable, _Life(position, position)).last = position
    for variable in program.returned:
        lives.setdefault(variable, _Life(0, 0)).last = len(program.steps)
    return lives


def _assign_homes(program: Program, lives: dict[Buffer | Handle, _Life]) -> dict[Buffer, Buffer]:
    """The buffers that live in an earlier buffer's memory."""
    owned = {item: life for item, life in lives.items() if isinstance(item, Buffer) and item not in program.borrowed}
    # What a call returns may alias its arguments, and outlive them.
    escaped = {item for step in program.steps if isinstance(step, Call) and step.result for item in step.reads}
    load = [0] * (len(program.steps) + 1)
    for buffer, life in owned.items():
        for position in range(life.first, life.last + 1):
            load[position] += buffer.bytes
    peak = max(load)

    homes: dict[Buffer, Buffer] = {}
    latest_tenants: dict[object, list[Buffer]] = defaultdict(list)
    for buffer, life in owned.items():
        step, alike = program.steps[life.first], latest_tenants[buffer.dtype, buffer.size]
        in_place = (old for old in alike if owned[old].last == life.first and _may_overwrite(step, old, buffer))
        dead = (old for old in alike if owned[old].last < life.first)
        if old := next(in_place, None) or max(dead, key=lambda item: owned[item].last, default=None):
            idle = range(owned[old].last + 1, life.first)
            # Holding on to idle memory must not raise the peak.
            if all(load[position] + buffer.bytes <= peak for position in idle):
                for position in idle:
                    load[position] += buffer.bytes
                load[life.first] -= buffer.bytes * (owned[old].last == life.first)
                homes[buffer] = homes.get(old, old)
                alike.remove(old)
        if buffer not in escaped:
            alike.append(buffer)
    return homes


def _may_overwrite(step: Step, old: Buffer, new: Buffer) -> bool:
    if not isinstance(step, Kernel) or old in step.writes:
        return False
    return all(step.reads_only_where_it_writes(old, store) for store in step.stores if store.view.buffer is new)
