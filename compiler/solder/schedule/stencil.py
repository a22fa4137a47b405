"""Stencils: kernels in which neighbouring results read overlapping windows, as in a depthwise convolution.

Their loads cost more than their bytes do. A thread that computes a patch of results loads each element under it once.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import torch

from solder.frontend.convolution import MAX_TAPS
from solder.ir.effects import Store
from solder.ir.index import Index, Var, ceil_div, variable, volume
from solder.ir.memory import Buffer
from solder.ir.node import replace_node
from solder.ir.program import Kernel, axes_of
from solder.ir.values import Apply, Reduce, substitute
from solder.ir.windows import sum_of_products

_MIN_TAPS = 4
_MAX_NODES = 4000  # Of a whole patch, before its loads are shared. Triton's compile time grows faster than that does.


def is_windowed_sum(kernel: Kernel) -> bool:
    """Whether the kernel's one reduction sums products over a small window that slides."""
    match kernel.reductions:
        case [Reduce(op="add", dtype=torch.float32, body=Apply(op="mul"))] if not kernel.has_scan:
            is_small = 0 < (volume(kernel.reduced).static or 0) <= MAX_TAPS
            per_result = not any(axis.is_reduced for effect in kernel.effects for axis in effect.free)
            windows = (load for load in kernel.loads if load.address.free >= {*kernel.axes, *kernel.reduced})
            return is_small and per_result and any(kernel.points > load.view.buffer.size.hint for load in windows)
    return False


def written_out(kernel: Kernel) -> Kernel:
    """A windowed sum as a pointwise kernel."""
    (reduction,) = kernel.reductions
    assert isinstance(reduction, Reduce) and isinstance(reduction.body, Apply)
    total = sum_of_products(reduction.body.operands, kernel.reduced)
    return replace(kernel, reduced=(), effects=replace_node(kernel.effects, reduction, total))


def window(kernel: Kernel) -> set[Index]:
    """The addresses that each point loads from the buffer of which it loads most, if they make a window."""
    addresses: dict[Buffer, set[Index]] = defaultdict(set)
    for load in kernel.loads:
        if load.address.free >= set(kernel.axes):
            addresses[load.view.buffer].add(load.address)
    return max((found for found in addresses.values() if len(found) >= _MIN_TAPS), key=len, default=set())


def sliding_axes(kernel: Kernel) -> list[Var]:
    """The axes along which a point shares elements of its window with the next point, or with the one after it."""
    taps = window(kernel)

    def slides(axis: Var) -> bool:
        return any(not taps.isdisjoint(substitute(taps, {axis: axis.index + step})) for step in (1, 2))

    return [axis for axis in kernel.axes if taps and slides(axis)]


def patch_sides(kernel: Kernel, axes: list[Var], results: int) -> dict[Var, int]:
    """A patch along those axes of at most that many results, which covers each with little to spare."""
    # Patches that overlap store some results twice, so only plain stores into new buffers can have them.
    if any(type(effect) is not Store or effect.view.buffer in kernel.reads for effect in kernel.effects):
        return {}
    results, sides = min(results, _MAX_NODES // len(kernel.nodes)), {}
    for axis in reversed(axes):
        size = axis.size.static or 1
        fitting = [side for side in ((8, 7, 4, 2) if len(axes) == 1 else (4, 7, 2)) if side <= min(size, results)]
        if fitting:
            sides[axis] = next((side for side in fitting if side > 2 and size % side == 0), fitting[0])
            results //= sides[axis]
    return sides


def in_patches(kernel: Kernel, sides: Mapping[Var, int]) -> Kernel:
    """Each point computes that many neighbours along those axes. Where a side does not divide, patches overlap."""
    for axis, side in sides.items():
        count = ceil_div(axis.size, side)
        patch = variable(axis.name, count)
        start = patch * side if axis.size.multiple_of(side) else patch * (axis.size - side) // (count - 1)
        effects = (effect for step in range(side) for effect in substitute(kernel.effects, {axis: start + step}))
        axes = (new for old in kernel.axes for new in (axes_of((patch,)) if old is axis else [old]))
        kernel = replace(kernel, axes=tuple(axes), effects=tuple(effects))
    return kernel
