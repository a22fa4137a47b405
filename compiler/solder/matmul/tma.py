"""Finds the loads and stores of a matmul that can use TMA, Hopper's tensor memory accelerator.

After tiling, a TMA access is the only kind whose view is not flat. That view becomes a tensor descriptor: its last
dimension is contiguous, and each of its last two follows one axis of the tile. TMA itself clips to the view's shape.
"""

import math
from collections.abc import Container
from dataclasses import replace

import torch

from solder.ir.effects import Store, flatten
from solder.ir.index import ONE, ZERO, Shape, Var
from solder.ir.mask import ALWAYS, ge_zero
from solder.ir.memory import View
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Kernel
from solder.ir.tiling import MatmulTiling
from solder.ir.values import Dot, Load, Value
from solder.template.tma import ALIGNMENT, is_valid_descriptor, strided_view

_MAX_STAGED_BYTES = 64 << 10


def use_tma(kernel: Kernel, external: Container[object]) -> Kernel:
    """Flatten every access but those that TMA can do. Stores to `external` buffers cannot: they may be unaligned."""
    # A TMA store overlaps with the next tile, so only a persistent kernel gains from it.
    store_types = _staged_types(kernel) if kernel.tiling_as(MatmulTiling).persistent_programs else []
    rows, columns = kernel.axes[-2:]
    products = {
        flat: tuple(
            (_operand(left, kernel, (rows, k_axis)), _operand(right, kernel, (k_axis, columns)))
            for (left, right), k_axis in zip(dot.products, dot.over, strict=True)
        )
        for dot, flat in zip(kernel.dots, flatten(kernel.dots), strict=True)
    }

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Dot):
            return node.replace(products=products[node])
        if type(node) is not Store or node.view.buffer in external or node.view.dtype not in store_types:
            return None
        view = _store_descriptor(node, kernel.axes)
        return Store(view, tuple(axis.index for axis in kernel.axes), new(node.value)) if view else None

    return replace(kernel, effects=rewrite(flatten(kernel.effects), rule))


def _staged_types(kernel: Kernel) -> list[torch.dtype]:
    """The dtypes that are stored by TMA. Each is staged in a tile of shared memory, and only a few tiles fit."""
    elements = math.prod(kernel.blocks[axis] for axis in kernel.axes)
    if kernel.tiling_as(MatmulTiling).epilogue_subtile:
        elements //= 2
    staged, total_bytes = [], 0
    for dtype in dict.fromkeys(store.view.dtype for store in kernel.stores if store.view.dtype != torch.bool):
        total_bytes += elements * dtype.itemsize
        if total_bytes <= _MAX_STAGED_BYTES:
            staged.append(dtype)
    return staged


def _operand(operand: Value, kernel: Kernel, tile: tuple[Var, Var]) -> Value:
    def rule(node: Node, _: Lookup) -> Node | None:
        return _load(node, kernel, tile) if isinstance(node, Load) and node.view.rank > 1 else None

    return rewrite([operand], rule)[0]


def _load(load: Load, kernel: Kernel, tile: tuple[Var, Var]) -> Value:
    """A TMA load if it can be one, and otherwise a flat load."""
    (flat,) = flatten([load])
    view = load.view
    # Batch dimensions first, then the tile's two, with the contiguous one last.
    dims = [dim for dim, i in enumerate(load.index) if i is not ZERO]
    dims.sort(key=lambda dim: (not load.index[dim].free.isdisjoint(tile), view.strides[dim] is ONE))
    index, shape, strides = (tuple(items[dim] for dim in dims) for items in (load.index, view.shape, view.strides))
    descriptor = View(view.buffer, shape, strides, view.offset)
    follows_tile = all(any(axis in i.free for i in index[-2:]) for axis in tile)
    if follows_tile and is_valid_descriptor(descriptor) and _pads_like_mask(load, index, shape, kernel):
        return Load(load.dtype, descriptor, index, load.mask)
    return flat


def _pads_like_mask(load: Load, index: Shape, shape: Shape, kernel: Kernel) -> bool:
    """Whether TMA's zeros outside the view can stand in for the load's mask and the bounds masks of its blocks."""
    dimensions = list(zip(index, shape, strict=True))
    for i, size in dimensions:
        for axis in i.free:
            ends_with_view = axis.index is i and axis.size is size
            if not (ends_with_view or axis.size.multiple_of(kernel.blocks[axis])):
                return False
    return load.mask in (ALWAYS, ge_zero(*(size - 1 - i for i, size in dimensions)))


def _store_descriptor(store: Store, axes: tuple[Var, ...]) -> View | None:
    """The memory that a store covers, with one dimension for each axis, if TMA can write it."""
    view = strided_view(store, axes)
    whole_rows = (axes[-1].size * store.view.dtype.itemsize).multiple_of(ALIGNMENT)  # TMA writes 16 bytes at a time.
    return view if view and whole_rows and is_valid_descriptor(view) else None
