"""Blocks and warps for a GPU. The first tiling of a kernel is the default, and the others are there to be timed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from solder.ir.index import Var, volume
from solder.ir.node import find
from solder.ir.program import Kernel
from solder.ir.tiling import TritonTiling
from solder.ir.values import Indirect, Load
from solder.schedule.loops import contiguous_tail, divisions, join, next_power_of_2
from solder.schedule.split import COLUMNS_PER_PROGRAM
from solder.schedule.traffic import approximate_stride, footprint, in_memory_order, largest_first, reduces_across_rows
from solder.target import HOPPER, Target

_SECTOR_BYTES = 32
_MAX_ROW_IN_REGISTERS = 16384
_MAX_SCALAR_LOADS = 3
_MAX_SCALAR_LOADS_WITH_A_GATHER = 4
_LONG_ROW = 2048
_MAX_OVERHANG = 0.04
_MIN_POINTS_TO_PEEL = 1 << 18


def triton_tilings(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    if not kernel.reduced:
        candidates: Iterator[Kernel] = map(_peeled_if_odd, _pointwise(kernel, target))
    elif reduces_across_rows(kernel):
        candidates = _across_rows(kernel, target)
    else:
        candidates = _along_rows(kernel, target)
    seen = set()
    for candidate in candidates:
        if (candidate.axes, candidate.tiling) not in seen:
            seen.add((candidate.axes, candidate.tiling))
            yield candidate


def with_pdl(kernel: Kernel, target: Target) -> Kernel:
    return replace(kernel, tiling=replace(kernel.tiling_as(TritonTiling), pdl=target.capability >= HOPPER))


def _tiled(kernel: Kernel, blocks: tuple[int, ...], warps: int) -> Kernel:
    """Leading blocks are dropped if the kernel has fewer axes, as a reduction to a scalar does."""
    extra = len(blocks) - len(kernel.axes + kernel.reduced)
    return replace(kernel, tiling=TritonTiling(blocks[extra:], warps))


def _peeled_if_odd(kernel: Kernel) -> Kernel:
    if not kernel.axes or kernel.points < _MIN_POINTS_TO_PEEL:
        return kernel
    axis = kernel.axes[-1]
    # All that Triton learns about a dynamic size is whether it is a multiple of 16.
    is_odd = axis.size.hint % (8 if axis.size.static else 16) != 0
    if is_odd and axis.size.hint > kernel.blocks[axis]:
        return replace(kernel, tiling=replace(kernel.tiling_as(TritonTiling), peel_full_blocks=True))
    return kernel


def _warps(elements: int, per_thread: int, most: int) -> int:
    return min(max(elements // (32 * per_thread), 1), most)


def _shrink_to_fill(block: int, least: int, size: int, target: Target) -> int:
    """Halve the block size until there are two programs for each SM."""
    while block > least and size < 2 * target.processors * block:
        block //= 2
    return min(block, next_power_of_2(size))


def _transposed_axis(kernel: Kernel) -> Var | None:
    """If a large access is uncoalesced along the innermost axis, the axis along which it is contiguous."""
    accesses = largest_first(kernel)
    for access in accesses:
        if footprint(access) * 16 >= footprint(accesses[0]) and access.address.free:
            fastest = in_memory_order(kernel.axes, access)[-1]
            scattered = (
                approximate_stride(access.address, kernel.axes[-1]) * access.view.dtype.itemsize >= _SECTOR_BYTES
            )
            if scattered and fastest is not kernel.axes[-1] and fastest.size.hint > 1:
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
        cut = kernel.axes.index(axis) + 1
        kernel = join(kernel, [kernel.axes[:cut], kernel.axes[cut:]], [])
        for widest in (32, 64):
            columns = min(next_power_of_2(kernel.axes[1].size.hint), widest)
            rows = min(next_power_of_2(kernel.axes[0].size.hint), 4096 // columns)
            yield _tiled(kernel, (rows, columns), _warps(rows * columns, 32, 4))
        return
    block = _shrink_to_fill(256 if _has_uncoalesced_loads(kernel) else 1024, 256, kernel.points, target)
    if block == 1024:
        yield from _within_rows(kernel)
    flat = join(kernel, [kernel.axes], [])
    for size in (block, 2 * block, max(block // 2, 2)):
        yield _tiled(flat, (size,), _warps(size, 2, 4))


def _within_rows(kernel: Kernel) -> Iterator[Kernel]:
    """A block that stays within one long row needs no index division, and computes per-row values once."""
    if kernel.axes[-1].size.hint < _LONG_ROW or len(kernel.axes) == 1 or not kernel.stores:
        return
    outer, inner = contiguous_tail(kernel, kernel.axes, lambda joined, loop: len(divisions(joined.nodes, loop)))
    length = volume(inner).hint
    blocks = (2048, 1024) if largest_first(kernel)[0].view.dtype.itemsize < 4 else (1024,)
    for block in blocks:
        if outer and -length % block <= _MAX_OVERHANG * length:
            yield _tiled(join(kernel, [outer, inner], []), (1, block), 4)


def _across_rows(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """An outer reduction, such as a column sum."""
    kernel = join(kernel, [kernel.axes], [kernel.reduced])
    results, length = volume(kernel.axes).hint, next_power_of_2(kernel.reduced[0].size.hint)
    rows = _shrink_to_fill(max(COLUMNS_PER_PROGRAM, 1024 // length), 16, results, target)
    # Small programs if there are enough to keep the memory busy, or if large ones would run out of registers.
    small, large = (2048, 4), (4096, 8)  # (elements, warps)
    many = results > 6 * target.processors * rows or len(kernel.reductions) > 1
    configs = (small, large, (4096, 4)) if many else (large, small, (8192, 8))
    for elements, warps in configs:
        depth = max(min(length, elements // rows), 2)
        yield _tiled(kernel, (rows, depth), _warps(rows * depth, 16, warps))


def _along_rows(kernel: Kernel, target: Target) -> Iterator[Kernel]:
    """An inner reduction: persistent if a row fits in registers, and otherwise looped."""
    kernel = join(kernel, [kernel.axes], [kernel.reduced])
    (axis,) = kernel.reduced
    results = volume(kernel.axes).hint
    length = next_power_of_2(axis.size.hint)
    if length <= (_MAX_ROW_IN_REGISTERS if axis.size.static else 8192):
        rows = _shrink_to_fill(max(2048 // length, 1), 1, results, target)
        warps = _warps(rows * length, 16, 8 if length <= 8192 else 16)
        for count in (warps, max(warps // 2, 1), 2 * warps):
            yield _tiled(kernel, (rows, max(length, 2)), count)
        return
    # Large programs are few, so the rows that they read again are still in the cache.
    loops = [(8192, 16), (4096, 16), (8192, 32)]
    if max(kernel.depths.values()) > 1:
        loops = [(min(max(length // 4, 8192), 16384), 32), (4096, 32), (8192, 16)]
    for depth, warps in loops:
        yield _tiled(kernel, (1, depth), warps)
