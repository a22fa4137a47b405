"""Replaces buffers in a step by others of the same size."""

from dataclasses import replace
from functools import partial

from solder.ir.effects import Store
from solder.ir.memory import Buffer, replace_buffers_in_views
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Call, Combo, Kernel, Step
from solder.ir.values import Load


def replace_buffers(step: Step, replacements: dict[Buffer, Buffer]) -> Step:
    if not any(variable in replacements for variable in (*step.reads, *step.writes)):
        return step
    move = partial(replace_buffers_in_views, replacements=replacements)

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Load):  # `rebuild` would simplify it again.
            return Load(node.dtype, move(node.view), tuple(map(new, node.index)), new(node.mask))
        return node.rebuild(new).replace(view=move(node.view)) if isinstance(node, Store) else None

    def moved(kernel: Kernel) -> Kernel:
        dispatch = kernel.dispatch
        if dispatch:
            dispatch = dispatch._replace(otherwise=moved(dispatch.otherwise))
        return replace(kernel, effects=rewrite(kernel.effects, rule), dispatch=dispatch)

    if isinstance(step, Kernel):
        return moved(step)
    if isinstance(step, Combo):
        return Combo(tuple(map(moved, step.parts)))
    assert isinstance(step, Call)
    kwargs = {key: move(item) for key, item in step.kwargs.items()}
    mutates = tuple(replacements.get(buffer, buffer) for buffer in step.mutates)
    return replace(step, args=move(step.args), kwargs=kwargs, mutates=mutates)
