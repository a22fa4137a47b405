"""Gives a pass of training that was not fused the scores of one that was, as both use the same saved logsumexp."""

from dataclasses import replace

import torch

from solder.attention.arithmetic import normalised
from solder.attention.expand import Producers
from solder.ir.memory import Buffer, View, dense_buffer
from solder.ir.node import Lookup, Node, find, replace_nodes, rewrite
from solder.ir.program import Kernel, Matmul, Program, Step, define
from solder.ir.values import Dot, Load, Value, load
from solder.lower.matmul import plain_product
from solder.schedule.inline import Uses, drop_dead_stores


def unround_scores(program: Program) -> Program:
    marked = {kernel for kernel in program.kernels if kernel.origins == ("unrounded_scores",)}
    if not marked or not any(isinstance(step, Matmul) for step in program.steps):
        return program
    last = max(position for position, step in enumerate(program.steps) if isinstance(step, Matmul))
    producers = Producers(program, Uses(program), 0, last)
    steps: list[Step] = []
    for step in program.steps:
        steps.append(_from_products(step, producers) if isinstance(step, Kernel) and step in marked else step)
        if isinstance(step, Matmul) and producers.product_sizes[step.writes[0]]:
            steps += _in_fp32(step)  # Dropped below, unless scores are made from it.
    return drop_dead_stores(replace(program, steps=tuple(steps)))


def _unrounded(product: Buffer) -> Buffer:
    return product.replace(name=f"{product.name}_unrounded", dtype=torch.float32)


def _in_fp32(matmul: Matmul) -> list[Step]:
    """The same product of widened operands, without what the matmul adds to it."""
    result = _unrounded(matmul.writes[0])

    def widened(operand: View, side: str) -> Kernel:
        name, order = f"{result.name}_{side}", operand.memory_order
        copy = dense_buffer(name, torch.float32, result.device, operand.shape, order).whole
        return define(copy, load(operand, copy.index), "unrounded_operand")

    left, right = map(widened, matmul.products[0], ("left", "right"))
    out = matmul.kernel.stores[0].view.replace(buffer=result)
    return [left, right, plain_product(out, left.stores[0].view, right.stores[0].view)]


def _from_products(kernel: Kernel, producers: Producers) -> Kernel:
    (store,) = kernel.stores
    stored: dict[Value, Value] = {}

    def rule(node: Node, _: Lookup) -> Node | None:
        if isinstance(node, Dot):
            return node
        if not (isinstance(node, Load) and store.view.numel in producers.product_sizes[node.view.buffer]):
            return None
        step, value = producers.steps[node.view.buffer], producers.computed(node)
        if not value or (isinstance(step, Kernel) and step.reduced):
            return None
        for dot in find(Dot, [value]):
            view = node.view.replace(buffer=_unrounded(node.view.buffer))
            stored[dot] = load(view, node.index, node.mask).to(dot.dtype)
        return rewrite([value], rule)[0]

    (scores,) = normalised(rewrite([store.value], rule), approximate=True)
    return replace(kernel, effects=replace_nodes([store.replace(value=scores)], stored))
