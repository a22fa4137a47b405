"""Finds the accesses of a matmul that the copy engine (TMA) can move a whole block at a time.

After tiling such a *box* is the only kind of access whose view is not flat. Its last dimension is contiguous, each of
its last two follows one axis of the tile, and the engine itself keeps within the view's shape.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import replace
from itertools import accumulate

import torch

from solder.ir.effects import Scatter, Store, flatten
from solder.ir.index import ONE, ZERO, Shape, Var, nonnegative
from solder.ir.mask import ALWAYS, holds
from solder.ir.memory import View
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Kernel
from solder.ir.values import Dot, Load, Value

_ALIGNMENT = 16
_MOST_STAGED_BYTES = 64 << 10


def with_boxes(kernel: Kernel, borrowed: Container[object]) -> Kernel:
    """The kernel with its accesses flat, but for the boxes. What is `borrowed` may lie at any address."""
    assert kernel.tiling and kernel.dot
    # The loop over tiles goes on while the engine stores the last one. A lone tile gains nothing from that.
    staged = _staged_types(kernel) if kernel.tiling.resident else []
    products = tuple(
        (_operand(left, kernel, (kernel.axes[-2], depth)), _operand(right, kernel, (depth, kernel.axes[-1])))
        for (left, right), depth in zip(kernel.dot.products, kernel.reduced, strict=True)
    )

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Dot):
            return Dot(node.dtype, products)
        plain = isinstance(node, Store) and not isinstance(node, Scatter) and node.view.buffer not in borrowed
        if isinstance(node, Store) and plain and node.view.dtype in staged and (view := _tile_view(node, kernel.axes)):
            return node.moved(view, tuple(axis.index for axis in kernel.axes), new)
        return None

    return replace(kernel, effects=rewrite(flatten(kernel.effects), rule))


def _staged_types(kernel: Kernel) -> list[torch.dtype]:
    """The stores of each type wait in a tile of shared memory of their own, and there is room for only a few."""
    assert kernel.tiling
    elements = math.prod(kernel.blocks[axis] for axis in kernel.axes) // (1 + kernel.tiling.halved)
    types = list(dict.fromkeys(store.view.dtype for store in kernel.stores if store.view.dtype != torch.bool))
    totals = accumulate(elements * dtype.itemsize for dtype in types)
    return [dtype for dtype, total in zip(types, totals, strict=True) if total <= _MOST_STAGED_BYTES]


def _operand(load: Value, kernel: Kernel, tile: tuple[Var, Var]) -> Value:
    (flat,) = flatten([load])
    if not isinstance(load, Load):
        return flat
    view = load.view
    dims = [dim for dim, i in enumerate(load.index) if i is not ZERO]
    dims.sort(key=lambda dim: (not load.index[dim].free.isdisjoint(tile), view.strides[dim] is ONE))
    index, shape, strides = (tuple(items[dim] for dim in dims) for items in (load.index, view.shape, view.strides))
    box = View(view.buffer, shape, strides, view.offset)
    follows = {axis for axis in tile for i, size in zip(index[-2:], shape[-2:], strict=True) if axis in i.free}
    if follows != set(tile) or not _can_be_moved(box) or not _clips_alike(load, index, shape, kernel):
        return flat
    return Load(load.dtype, box, index, load.mask)


def _clips_alike(load: Load, index: Shape, shape: Shape, kernel: Kernel) -> bool:
    """Whether the engine's zeros outside the view are those of the load's mask and of a block's overhang."""
    pairs = list(zip(index, shape, strict=True))
    ends_with_view = all(
        (axis.index is i and axis.size is size) or axis.size.multiple_of(kernel.blocks[axis])
        for i, size in pairs
        for axis in i.free
    )
    return ends_with_view and load.mask in (ALWAYS, holds(*(size - 1 - i for i, size in pairs)))


def _tile_view(store: Store, axes: tuple[Var, ...]) -> View | None:
    """The memory that a store covers, with one dimension for each axis."""
    address = store.address
    strides = tuple(address.coefficient(axis) for axis in axes)
    view = View(store.view.buffer, tuple(axis.size for axis in axes), strides, address.uniform_part)
    linear = not any(stride.free for stride in strides) and view.address([axis.index for axis in axes]) is address
    whole_rows = (view.shape[-1] * view.dtype.itemsize).multiple_of(_ALIGNMENT)  # The engine writes no less at a time.
    return view if linear and whole_rows and _can_be_moved(view) else None


def _can_be_moved(view: View) -> bool:
    starts = (start * view.dtype.itemsize for start in (view.offset, *view.strides[:-1]))
    return (
        view.strides[-1] is ONE
        and all(start.multiple_of(_ALIGNMENT) for start in starts)
        and all(nonnegative(number - 1) and number.hint < 2**31 for number in (*view.shape, *view.strides))
    )
