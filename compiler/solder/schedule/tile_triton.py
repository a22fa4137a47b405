"""Blocks and warps for a GPU. The first tiling of a kernel is the default, and the others are there to be timed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from solder.ir.effects import Store
from solder.ir.index import Var, volume
from solder.ir.node import find
from solder.ir.program import Kernel
from solder.ir.tiling import TritonTiling
from solder.ir.values import Indirect, Load, Value
from solder.schedule.loops import collapse_axes, contiguous_tail, divisions, next_power_of_2
from solder.schedule.partial_sums import PER_THREAD, warps_for
from solder.schedule.split import COLUMNS_PER_PROGRAM, MAX_ROW_IN_REGISTERS, MAX_SHORT_COLUMN
from solder.schedule.stencil import in_patches, is_windowed_sum, patch_sides, sliding_axes, window, written_out
from solder.schedule.traffic import (
    approximate_stride,
    footprint,
    in_memory_order,
    is_outer_reduction,
    largest_first,
    operations,
    stored_as_columns,
)
from solder.target import HOPPER, Target

_SECTOR_BYTES = 32
_MAX_SCALAR_LOADS = 3
_MAX_SCALAR_LOADS_WITH_A_GATHER = 4
_LONG_ROW = 2048
_MAX_PADDING = 0.04  # The share of a row by which its last block may run past its end.
_SMALL_BLOCK, _LARGE_BLOCK = 256, 1024
_MINOR_ACCESS = 1 / 16  # An access smaller than this share of the largest does not decide the tiling.
_MANY_PROGRAMS_PER_SM = 6  # From here on, small programs are enough to keep the memory busy.
_MIN_POINTS_TO_PEEL = 1 << 18
_MAX_PATCH = 16
_MIN_TAPS_TO_PATCH_A_ROW = 9
_MIN_COLUMN_VECTORS = 3
_SHARED_FOR_STAGES = 0.8
_COSTLY_GATHER = 40  # In additions.


def triton_tilings(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    if is_windowed_sum(kernel):
        kernel = written_out(kernel)
    if not kernel.reduced:
        candidates: Iterator[Kernel] = map(_peeled_if_unaligned, _pointwise(kernel, target))
    elif kernel.partial_sums:
        candidates = _partial_sums(kernel, target)
    elif is_outer_reduction(kernel):
        candidates = _outer_reduction(kernel, target)
    else:
        candidates = _inner_reduction(kernel, target)
    seen = set()
    for candidate in candidates:
        if (candidate.axes, candidate.tiling) not in seen:
            seen.add((candidate.axes, candidate.tiling))
            yield _with_runs_that_suit_all(candidate)


def with_pdl(kernel: Kernel, target: Target) -> Kernel:
    return replace(kernel, tiling=replace(kernel.tiling_as(TritonTiling), pdl=target.capability >= HOPPER))


def _tiled(kernel: Kernel, blocks: tuple[int, ...], warps: int) -> Kernel:
    """Leading blocks are dropped if the kernel has fewer axes, as a reduction to a scalar does."""
    extra = len(blocks) - len(kernel.axes + kernel.reduced)
    return replace(kernel, tiling=TritonTiling(blocks[extra:], warps))


def _with_runs_that_suit_all(kernel: Kernel) -> Kernel:
    """Runs of 16 would suit only bytes. Beside wider stores, the values would change threads through shared memory."""
    whole = list(filter(kernel.runs_over_every_axis, kernel.accesses))
    has_wider_store = any(isinstance(one, Store) and one.view.dtype.itemsize > 1 for one in whole)
    if has_wider_store and any(one.view.dtype.itemsize == 1 for one in whole):
        return replace(kernel, tiling=replace(kernel.tiling_as(TritonTiling), longest_run=8))
    return kernel


def _peeled_if_unaligned(kernel: Kernel) -> Kernel:
    if not kernel.axes or kernel.points < _MIN_POINTS_TO_PEEL:
        return kernel
    axis = kernel.axes[-1]
    # All that Triton learns about a dynamic size is whether it is a multiple of 16.
    unaligned = axis.size.hint % (8 if axis.size.static else 16) != 0
    if unaligned and axis.size.hint > kernel.blocks[axis]:
        return replace(kernel, tiling=replace(kernel.tiling_as(TritonTiling), peel_full_blocks=True))
    return kernel


def _warps(elements: int, *, per_thread: int, at_most: int) -> int:
    return min(max(elements // (32 * per_thread), 1), at_most)


def _fills_gpu(block: int, size: int, target: Target) -> bool:
    """Whether there are two programs for each SM."""
    return size >= 2 * target.processors * block


def _shrink_to_fill(block: int, size: int, target: Target, *, floor: int) -> int:
    while block > floor and not _fills_gpu(block, size, target):
        block //= 2
    return min(block, next_power_of_2(size))


def _transposed_axis(kernel: Kernel) -> Var | None:
    """If a large access is uncoalesced along the innermost axis, the axis along which it is contiguous."""
    accesses = largest_first(kernel)
    for access in accesses:
        if footprint(access) >= _MINOR_ACCESS * footprint(accesses[0]) and access.address.free:
            fastest = in_memory_order(kernel.axes, access)[-1]
            stride_bytes = approximate_stride(access.address, kernel.axes[-1]) * access.view.dtype.itemsize
            if stride_bytes >= _SECTOR_BYTES and fastest is not kernel.axes[-1] and fastest.size.hint > 1:
                return fastest
    return None


def _is_vectorisable(load: Load, innermost: Var) -> bool:
    return innermost not in load.address.free or (load.address - innermost.index).multiple_of(4)


def _has_uncoalesced_loads(kernel: Kernel) -> bool:
    """Each thread takes neighbouring elements, to vectorise its stores. Scalar loads are then not coalesced.

    A kernel that gathers tolerates more of them, since the neighbours share the work of finding a row.
    """
    addresses = [load.address for load in kernel.loads if not _is_vectorisable(load, kernel.axes[-1])]
    return len(addresses) > (_MAX_SCALAR_LOADS_WITH_A_GATHER if find(Indirect, addresses) else _MAX_SCALAR_LOADS)


def _pointwise(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    if not kernel.axes:
        yield _tiled(kernel, (), 1)
        return
    if axis := _transposed_axis(kernel):
        sliding = sliding_axes(kernel)
        per_thread = 4 if sliding else 32  # A window takes registers.
        kernel = _in_patches(kernel, [one for one in sliding if one not in (axis, kernel.axes[-1])], target) or kernel
        cut = kernel.axes.index(axis) + 1
        kernel = collapse_axes(kernel, [kernel.axes[:cut], kernel.axes[cut:]], [])
        for widest in (32, 64):
            xblock = min(next_power_of_2(kernel.axes[1].size.hint), widest)
            yblock = min(next_power_of_2(kernel.axes[0].size.hint), 128 * per_thread // xblock)
            while yblock > 32 and not _fills_gpu(yblock * xblock, kernel.points, target):
                yblock //= 2
            yield _tiled(kernel, (yblock, xblock), _warps(yblock * xblock, per_thread=min(per_thread, 8), at_most=4))
        return
    yield from _stencil(kernel, target)
    yield from _pointwise_per_column(kernel, target)
    yield from _pointwise_on_repeated_rows(kernel, target)
    yield from _pointwise_on_computed_rows(kernel, target)
    coalesced = not _has_uncoalesced_loads(kernel)
    if coalesced and _fills_gpu(_LARGE_BLOCK, kernel.points, target):
        yield from _pointwise_per_row(kernel)
    preferred = _LARGE_BLOCK if coalesced else _SMALL_BLOCK
    if coalesced and find(Indirect, kernel.effects) and operations(kernel) > _COSTLY_GATHER:
        preferred *= 2  # A thread's elements share some of the work of finding their places.
    block = _shrink_to_fill(preferred, 2 * kernel.points, target, floor=_SMALL_BLOCK)
    flat = collapse_axes(kernel, [kernel.axes], [])
    for xblock in (block, 2 * block, max(block // 2, 2)):
        yield _tiled(flat, (xblock,), _warps(xblock, per_thread=2, at_most=4))


def _stencil(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """A patch along the innermost axis makes loads less coalesced, which only a long window makes up for."""
    sliding = sliding_axes(kernel)
    axes = [axis for axis in sliding if axis is not kernel.axes[-1]][-2:]
    per_thread = 2 if axes else 1
    if not axes and len(window(kernel)) >= _MIN_TAPS_TO_PATCH_A_ROW:
        axes = sliding
    if patched := _in_patches(kernel, axes, target):
        yield _tiled(collapse_axes(patched, [patched.axes], []), (128 * per_thread,), warps=4)


def _in_patches(kernel: Kernel, axes: list[Var], target: Target) -> Kernel | None:
    """Patches leave enough threads to fill the GPU."""
    sides = patch_sides(kernel, axes, min(kernel.points // (target.processors * _LARGE_BLOCK), _MAX_PATCH))
    return in_patches(kernel, sides) if sides else None


def _pointwise_per_column(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """A thread that stays within its columns loads their values once, as those of a channels-last batch norm."""
    *outer, inner = kernel.axes
    vectors = [load for load in kernel.loads if load.address.free == {inner}]
    is_aligned = inner.size.multiple_of(COLUMNS_PER_PROGRAM) and not _has_uncoalesced_loads(kernel)
    if outer and is_aligned and len(vectors) >= _MIN_COLUMN_VECTORS and _fills_gpu(2048, kernel.points, target):
        yield _tiled(collapse_axes(kernel, [outer, [inner]], []), (32, COLUMNS_PER_PROGRAM), warps=4)


def _pointwise_on_repeated_rows(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """As in a padding mask for each query: if most of what is loaded is the same in many rows, those share a tile."""
    if len(kernel.axes) < 3 or not _fills_gpu(2 * _LARGE_BLOCK, kernel.points, target):
        return
    *outer, rows, inner = kernel.axes
    repeated = (one for one in kernel.loads if inner in one.free and rows not in one.free and len(one.free) > 1)
    whole = filter(kernel.runs_over_every_axis, kernel.accesses)
    is_mostly_repeated = sum(one.dtype.itemsize for one in repeated) > 2 * sum(one.view.dtype.itemsize for one in whole)
    if is_mostly_repeated and inner.size.multiple_of(128) and rows.size.hint >= 128:
        yield _tiled(collapse_axes(kernel, [outer, [rows], [inner]], []), (1, 16, 128), warps=4)


def _pointwise_on_computed_rows(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """In one flat loop, Triton cannot see that neighbours round a float to the same row, and would not vectorise."""
    *outer, inner = kernel.axes
    rows = find(Indirect, kernel.effects)
    is_computed = any(value.dtype.is_floating_point for value in find(Value, rows))
    if is_computed and outer and not any(inner in row.free for row in rows):
        xblock = min(next_power_of_2(inner.size.hint), _SMALL_BLOCK)
        if _fills_gpu(2 * _LARGE_BLOCK, kernel.points, target):
            yield _tiled(collapse_axes(kernel, [outer, [inner]], []), (2 * _LARGE_BLOCK // xblock, xblock), warps=4)


def _pointwise_per_row(kernel: Kernel) -> Iterator[Kernel]:
    """A block that stays within one long row needs no index division, and computes per-row values once."""
    if kernel.axes[-1].size.hint < _LONG_ROW or len(kernel.axes) == 1 or not kernel.stores:
        return
    outer, inner = contiguous_tail(kernel, kernel.axes, lambda collapsed, loop: len(divisions(collapsed.nodes, loop)))
    length = volume(inner).hint
    blocks = (2048, 1024) if largest_first(kernel)[0].view.dtype.itemsize < 4 else (1024,)
    for block in blocks:
        padding = -length % block
        if outer and padding <= _MAX_PADDING * length:
            yield _tiled(collapse_axes(kernel, [outer, inner], []), (1, block), warps=4)


def _outer_reduction(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """As in a column sum: a program takes `xblock` neighbouring results, and `rblock` terms of each at a time."""
    kernel = collapse_axes(kernel, [kernel.axes], [kernel.reduced])
    results, length = volume(kernel.axes).hint, next_power_of_2(kernel.reduced[0].size.hint)
    if _SMALL_BLOCK <= length <= MAX_SHORT_COLUMN and results <= 4 * target.processors:
        # As the second step of a split: so little work takes as long as its loops are, so it gets none.
        xblock = min(next_power_of_2(results), 4)
        yield _tiled(kernel, (xblock, length), _warps(xblock * length, per_thread=8, at_most=8))
    if max(kernel.reduction_depth.values()) > 1 and kernel.reduced[0].size.static and length <= _LARGE_BLOCK:
        # As a norm over channels: a tile that holds its columns whole reads them once.
        xblock = min(max(16, 4096 // length), COLUMNS_PER_PROGRAM, next_power_of_2(results))
        if _fills_gpu(xblock, results, target):
            yield _tiled(kernel, (xblock, max(length, 2)), _warps(xblock * length, per_thread=32, at_most=16))
    xblock = _shrink_to_fill(max(COLUMNS_PER_PROGRAM, _LARGE_BLOCK // length), results, target, floor=16)
    # Small programs if there are many, or if large ones would run out of registers.
    small, large = (2048, 4), (4096, 8)  # (elements, warps)
    prefers_small = results > _MANY_PROGRAMS_PER_SM * target.processors * xblock or len(kernel.reductions) > 1
    configs = (small, large, (4096, 4)) if prefers_small else (large, small, (8192, 8))
    for elements, warps in configs:
        rblock = max(min(length, elements // xblock), 2)
        yield _tiled(kernel, (xblock, rblock), _warps(xblock * rblock, per_thread=16, at_most=warps))


def _rows_to_transpose(kernel: Kernel, length: int) -> int:
    """If rows are stored as columns, as for a token mixer's matmul, so many that a tile's stores fill their sectors."""
    rows = max((_SECTOR_BYTES // one.view.dtype.itemsize for one in stored_as_columns(kernel)), default=1)
    return min(rows, MAX_ROW_IN_REGISTERS // length, next_power_of_2(volume(kernel.axes).hint))


def _partial_sums(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """Few programs loop over the rows, so each fetches the next ones into shared memory while it works."""
    kernel = collapse_axes(kernel, [kernel.axes], [kernel.reduced])
    length = next_power_of_2(kernel.reduced[0].size.hint)
    warps = warps_for(length)
    xblock = 32 * warps * PER_THREAD // length
    stage_bytes = xblock * length * sum(load.dtype.itemsize for load in kernel.loads if len(load.address.free) > 1)
    resident = math.ceil(kernel.partial_sums[0].parts / target.processors)
    stages = 1 + min(2, int(_SHARED_FOR_STAGES * target.shared_memory) // max(resident * stage_bytes, 1))
    for count in (stages, 1) if xblock <= 2 else (1, stages):  # Short rows need the registers for their statistics.
        yield replace(kernel, tiling=TritonTiling((xblock, length), warps, count))


def _inner_reduction(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """As in a row sum: persistent if a row fits in registers, and otherwise looped."""
    kernel = collapse_axes(kernel, [kernel.axes], [kernel.reduced])
    (axis,) = kernel.reduced
    rows, length = volume(kernel.axes).hint, next_power_of_2(axis.size.hint)
    if length <= (MAX_ROW_IN_REGISTERS if axis.size.static else MAX_ROW_IN_REGISTERS // 2):
        if (xblock := _rows_to_transpose(kernel, length)) > 1:
            yield _tiled(kernel, (xblock, max(length, 2)), _warps(xblock * length, per_thread=32, at_most=16))
        xblock = _shrink_to_fill(max(_LARGE_BLOCK // length, 1), rows, target, floor=1)
        # With no row to store, the reductions across warps are much of the time.
        only_reads = not any(axis in effect.free for effect in kernel.effects) and _fills_gpu(xblock, rows, target)
        warps = _warps(xblock * length, per_thread=32 if only_reads else 16, at_most=8 if length <= 8192 else 16)
        for count in (warps, max(warps // 2, 1), 2 * warps):
            yield _tiled(kernel, (xblock, max(length, 2)), count)
        return
    configs = [(8192, 16), (4096, 16), (8192, 32)]  # (rblock, warps)
    if max(kernel.reduction_depth.values()) > 1:  # Large programs are few, so a row is still in L2 when read again.
        configs = [(min(max(length // 4, 8192), 16384), 32), (4096, 32), (8192, 16)]
    elif rows >= _MANY_PROGRAMS_PER_SM * target.processors:
        configs = [(1024, 4), (4096, 8), (8192, 16)]
    for rblock, warps in configs:
        yield _tiled(kernel, (1, rblock), warps)
