"""Blocks and warps for a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from solder.ir.index import Var, volume
from solder.ir.program import Kernel, Tiling
from solder.ir.values import Load
from solder.schedule.loops import join, power_of_two_above
from solder.schedule.split import COLUMNS_PER_PROGRAM
from solder.schedule.traffic import footprint, in_memory_order, largest_first, pace, reduces_across_rows
from solder.target import HOPPER, Target

_SECTOR_BYTES = 32
_LONGEST_ROW_IN_REGISTERS = 16384
_MOST_NARROW_LOADS = 4
_MOST_PROGRAMS_TO_SIGNAL = 2048


def triton_tilings(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    yield _reduction(kernel, target) if kernel.reduced else _pointwise(kernel, target)


def with_early_start(kernel: Kernel, target: Target) -> Kernel:
    assert kernel.tiling
    early = target.capability >= HOPPER
    # Each program's signal takes a nanosecond, one after another, so only a short grid gains by it.
    programs = math.prod(-(-axis.size.hint // kernel.blocks[axis]) for axis in kernel.axes)
    hands_over = early and not kernel.dot and programs <= _MOST_PROGRAMS_TO_SIGNAL
    return replace(kernel, tiling=replace(kernel.tiling, early=early, hands_over=hands_over))


def _warps(elements: int, per_thread: int) -> int:
    return min(max(elements // (32 * per_thread), 1), 16)


def _shrink_to_fill(block: int, least: int, size: int, target: Target) -> int:
    """Halve a block until each processor has two."""
    while block > least and size < 2 * target.processors * block:
        block //= 2
    return min(block, power_of_two_above(size))


def _transposed_axis(kernel: Kernel) -> Var | None:
    """The axis along which a large access is contiguous, if the innermost axis would waste most of its bytes."""
    accesses = largest_first(kernel)
    for access in accesses:
        if footprint(access) * 16 >= footprint(accesses[0]) and access.address.free:
            fastest = in_memory_order(kernel.axes, access)[-1]
            scattered = pace(access.address, kernel.axes[-1]) * access.view.dtype.itemsize >= _SECTOR_BYTES
            if scattered and fastest is not kernel.axes[-1] and fastest.size.hint > 1:
                return fastest
    return None


def _can_be_wide(load: Load, innermost: Var) -> bool:
    return innermost not in load.address.free or (load.address - innermost.index).multiple_of(4)


def _pointwise(kernel: Kernel, target: Target) -> Kernel:
    if not kernel.axes:
        return replace(kernel, tiling=Tiling(()))
    if axis := _transposed_axis(kernel):
        cut = kernel.axes.index(axis) + 1
        kernel = join(kernel, [kernel.axes[:cut], kernel.axes[cut:]], [])
        columns = min(power_of_two_above(kernel.axes[1].size.hint), 32)
        rows = min(power_of_two_above(kernel.axes[0].size.hint), 4096 // columns)
        return replace(kernel, tiling=Tiling((rows, columns), _warps(rows * columns, 32)))
    # A thread takes neighbouring elements, for the sake of wide stores. That scatters the loads which cannot be wide.
    narrow_loads = sum(not _can_be_wide(load, kernel.axes[-1]) for load in kernel.loads)
    kernel = join(kernel, [kernel.axes], [])
    block = _shrink_to_fill(1024 if narrow_loads <= _MOST_NARROW_LOADS else 256, 256, kernel.points, target)
    return replace(kernel, tiling=Tiling((block,), min(_warps(block, 2), 4)))


def _reduction(kernel: Kernel, target: Target) -> Kernel:
    across = reduces_across_rows(kernel)
    kernel = join(kernel, [kernel.axes], [kernel.reduced])
    results, length = volume(kernel.axes).hint, power_of_two_above(kernel.reduced[0].size.hint)
    if across:
        rows = _shrink_to_fill(max(COLUMNS_PER_PROGRAM, 1024 // length), 16, results, target)
        depth = min(length, 4096 // rows)
    else:
        depth = length if length <= _LONGEST_ROW_IN_REGISTERS and kernel.reduced[0].size.static else min(length, 4096)
        rows = _shrink_to_fill(max(2048 // depth, 1), 1, results, target)
    blocks = (rows,) * len(kernel.axes) + (max(depth, 2),)
    return replace(kernel, tiling=Tiling(blocks, _warps(rows * depth, 16)))
