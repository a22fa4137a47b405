"""Split-K: each part of K is a product of its own. A second kernel adds them up, and has the epilogue."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, Index, Shape, Var, as_index, ceil_div
from solder.ir.mask import Mask, ge_zero
from solder.ir.memory import View, dense_buffer
from solder.ir.node import replace_node
from solder.ir.program import Kernel
from solder.ir.values import Dot, Reduce, Value, load, substitute
from solder.matmul.registry import Config

_MAX_UNROLLED_PARTS = 8


class Chunk(NamedTuple):
    """One part's share of a K axis, in whole blocks."""

    step: Var
    position: Index
    live: Mask


def cut(k_axes: Sequence[Var], config: Config) -> tuple[Var, list[Chunk]]:
    """The axis that counts the parts, and the chunk of each of `k_axes`."""
    lengths = {axis: ceil_div(axis.size, config.splits * config.k) * config.k for axis in k_axes}
    counts = (ceil_div(axis.size, length).static if length.static else None for axis, length in lengths.items())
    part = Var(as_index(max(count or config.splits for count in counts)), "part", False)
    chunks = []
    for axis, length in lengths.items():
        step = Var(length, axis.name, True)
        position = (ZERO if part.size is ONE else part.index) * length + step.index
        chunks.append(Chunk(step, position, ge_zero(axis.size - 1 - position)))
    return part, chunks


def split_k(kernel: Kernel, config: Config, name: str) -> list[Kernel]:
    (dot,) = kernel.dots
    part, chunks = cut(dot.over, config)
    if part.size is ONE:
        return [kernel]
    products = []
    for pair, k_axis, chunk in zip(dot.products, dot.over, chunks, strict=True):
        left, right = substitute(pair, {k_axis: chunk.position}, chunk.live)
        products.append((left, right))
    partial = Dot(dot.dtype, tuple(products), tuple(chunk.step for chunk in chunks))
    axes = (part, *kernel.axes)
    shape = tuple(axis.size for axis in axes)
    parts = dense_buffer(name, dot.dtype, kernel.writes[0].device, shape, range(len(axes))).whole
    first = Kernel(axes, partial.over, (Store(parts, place_of(axes), partial),), kernel.origins[:1])
    return [first, sum_of_parts(kernel, parts, place_of(kernel.axes))]


def place_of(axes: Sequence[Var]) -> Shape:
    return tuple(axis.index if axis.size is not ONE else ZERO for axis in axes)


def sum_of_parts(kernel: Kernel, parts: View, place: Shape) -> Kernel:
    """The kernel with its product read from `parts`: the sum over their first dimension, at `place` in the others."""
    (dot,) = kernel.dots
    each, count = Var(parts.shape[0], "r", True), parts.shape[0].hint
    total: Value = Reduce(dot.dtype, "add", load(parts, (each.index, *place)))
    if unrolled := count <= _MAX_UNROLLED_PARTS:
        total = reduce(Value.__add__, (load(parts, (as_index(n), *place)) for n in range(count)))
    kept = tuple(axis for axis in kernel.axes if axis.size is not ONE)
    return Kernel(kept, () if unrolled else (each,), replace_node(kernel.effects, dot, total), kernel.origins)
