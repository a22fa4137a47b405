"""Makes steps use other buffers, of the same size, in place of their own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from solder.ir.effects import Store
from solder.ir.memory import Buffer, View
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Call, Kernel, Step, map_leaves
from solder.ir.values import Load


def rehouse_views(argument: Any, homes: dict[Buffer, Buffer]) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, View) and leaf.buffer in homes:
            return View(homes[leaf.buffer], leaf.shape, leaf.strides, leaf.offset)
        return leaf

    return map_leaves(move, argument)


def rehouse(step: Step, homes: dict[Buffer, Buffer]) -> Step:
    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Load):
            return Load(node.dtype, rehouse_views(node.view, homes), tuple(map(new, node.index)), new(node.mask))
        if isinstance(node, Store):
            return node.moved(rehouse_views(node.view, homes), tuple(map(new, node.index)), new)
        return None

    def moved(kernel: Kernel) -> Kernel:
        limit = kernel.limit and (kernel.limit[0], moved(kernel.limit[1]))
        return replace(kernel, effects=rewrite(kernel.effects, rule), limit=limit)

    if not any(variable in homes for variable in (*step.reads, *step.writes)):
        return step
    if isinstance(step, Kernel):
        return moved(step)
    assert isinstance(step, Call)
    kwargs = {key: rehouse_views(item, homes) for key, item in step.kwargs.items()}
    mutates = tuple(homes.get(buffer, buffer) for buffer in step.mutates)
    return replace(step, args=rehouse_views(step.args, homes), kwargs=kwargs, mutates=mutates)
