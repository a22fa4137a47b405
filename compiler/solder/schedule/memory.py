"""Decides when each buffer is allocated and released, and which ones take over another's memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from solder.ir.effects import Store
from solder.ir.memory import Buffer, View
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Allocate, Call, Handle, Kernel, Program, Release, Step, map_leaves
from solder.ir.values import Load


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
        steps += [*map(Allocate, born[position]), _rehouse(step, homes)]
        if dying[position] and position < len(program.steps) - 1:
            steps.append(Release(tuple(dying[position])))
    return replace(program, steps=tuple(steps), outputs=_rehouse_views(program.outputs, homes))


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
    return step.reads_only_where_it_writes(old, next(store for store in step.stores if store.view.buffer is new))


def _rehouse_views(argument: Any, homes: dict[Buffer, Buffer]) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, View) and leaf.buffer in homes:
            return View(homes[leaf.buffer], leaf.shape, leaf.strides, leaf.offset)
        return leaf

    return map_leaves(move, argument)


def _rehouse(step: Step, homes: dict[Buffer, Buffer]) -> Step:
    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Load):
            return Load(node.dtype, _rehouse_views(node.view, homes), tuple(map(new, node.index)), new(node.mask))
        if isinstance(node, Store):
            return node.moved(_rehouse_views(node.view, homes), tuple(map(new, node.index)), new)
        return None

    def moved(kernel: Kernel) -> Kernel:
        limit = kernel.limit and (kernel.limit[0], moved(kernel.limit[1]))
        return replace(kernel, effects=rewrite(kernel.effects, rule), limit=limit)

    if not any(variable in homes for variable in (*step.reads, *step.writes)):
        return step
    if isinstance(step, Kernel):
        return moved(step)
    assert isinstance(step, Call)
    kwargs = {key: _rehouse_views(item, homes) for key, item in step.kwargs.items()}
    mutates = tuple(homes.get(buffer, buffer) for buffer in step.mutates)
    return replace(step, args=_rehouse_views(step.args, homes), kwargs=kwargs, mutates=mutates)
