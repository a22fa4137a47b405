"""Gives a pass of training that was not fused the scores of one that was, as both use the same saved logsumexp."""

from collections.abc import Iterator
from dataclasses import replace

from solder.attention.arithmetic import normalised
from solder.attention.expand import Producers
from solder.ir.effects import Store
from solder.ir.node import Lookup, Node, find, replace_nodes, rewrite
from solder.ir.program import Kernel, Matmul, Program, Step
from solder.ir.values import Dot, Load, Value, load
from solder.schedule.inline import Uses, drop_dead_stores


def unround_scores(program: Program) -> Program:
    marked = {kernel for kernel in program.kernels if kernel.origins == ("unrounded_scores",)}
    if not marked or not any(isinstance(step, Matmul) for step in program.steps):
        return program
    last = max(position for position, step in enumerate(program.steps) if isinstance(step, Matmul))
    producers = Producers(program, Uses(program), 0, last)
    steps: list[Step] = []
    for step in program.steps:
        steps += _from_products(step, producers) if isinstance(step, Kernel) and step in marked else [step]
    return drop_dead_stores(replace(program, steps=tuple(steps)))


def _from_products(kernel: Kernel, producers: Producers) -> Iterator[Kernel]:
    """Each product is an ordinary reduction, which is slow but takes scores in any order."""
    (store,) = kernel.stores
    buffer = store.view.buffer

    def rule(node: Node, _: Lookup) -> Node | None:
        if isinstance(node, Dot):
            return node
        if isinstance(node, Load) and buffer.whole.numel in producers.product_sizes[node.view.buffer]:
            step, value = producers.steps[node.view.buffer], producers.computed(node)
            if value and (isinstance(step, Matmul) or not step.reduced):
                return rewrite([value], rule)[0]
        return None

    (scores,) = normalised(rewrite([store.value], rule), approximate=True)
    stored: dict[Value, Value] = {}
    for number, dot in enumerate(find(Dot, [scores])):
        view = store.view.replace(buffer=buffer.replace(name=f"{buffer.name}_product{number}"))
        yield Kernel(kernel.axes, dot.over, (Store(view, store.index, *dot.as_reductions),), kernel.origins)
        stored[dot] = load(view, store.index)
    yield replace(kernel, effects=replace_nodes([store.replace(value=scores)], stored))
