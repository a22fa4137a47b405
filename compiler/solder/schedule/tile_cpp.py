"""Vector lanes and threads for a CPU."""

from collections.abc import Sequence
from dataclasses import replace

from solder.ir.effects import Scatter
from solder.ir.index import ZERO, Index, Var, nonnegative, volume
from solder.ir.node import walk
from solder.ir.program import Kernel
from solder.ir.segments import boundary_of, conditions_of, segments_of
from solder.ir.tiling import MIN_BYTES_TO_STREAM, CppTiling
from solder.ir.values import substitute
from solder.schedule.loops import collapse_axes, contiguous_tail, divisions, next_power_of_2
from solder.schedule.row_cache import has_costly_columns
from solder.schedule.traffic import (
    approximate_stride,
    bytes_touched,
    footprint,
    is_outer_reduction,
    largest_first,
    operations,
)
from solder.schedule.unroll_cpp import (
    MAX_COPIED_NODES,
    PERIODS,
    divisors,
    unroll_period,
    unroll_reduced_period,
    unroll_short_rows,
)

Axes = Sequence[Var]

_MIN_ACCUMULATORS = 8
_ACCUMULATORS = 64
_COLUMNS = 256
_ROWS = 64
_POINTWISE_BLOCK = 1024
_TRANSPOSE_TILE = 32, 64
_TRANSPOSE_TILE_IN_REDUCTION = 64, 32
_MIN_BYTES_TO_PREFETCH = 2 << 20
_MIN_BYTES_TO_PREFETCH_STREAM = 16 << 20  # The processor keeps up with a plain loop for as long as its data is cached.
_MIN_BLOCKS = 16  # Blocks shrink until there are about this many for the threads to share.
_MIN_WORK_TO_THREAD = 1 << 18  # In additions.
_MAX_SPLIT_POINTS = 8


def with_threads(kernel: Kernel) -> Kernel:
    """Also chooses how the threads use their caches, which likewise depends on the amount of work."""
    return _with_threshold(kernel if kernel.template else _with_cache_hints(kernel))


def _with_threshold(kernel: Kernel) -> Kernel:
    threshold = max(_MIN_WORK_TO_THREAD // (operations(kernel) + 1), 1)
    always_small = volume(kernel.axes + kernel.reduced).static is not None and kernel.points < threshold
    single_block = all(nonnegative(kernel.blocks[axis] - axis.size) for axis in kernel.axes)
    if always_small or single_block:
        return kernel
    return replace(kernel, tiling=replace(kernel.tiling_as(CppTiling), parallel_threshold=threshold))


def _with_cache_hints(kernel: Kernel) -> Kernel:
    is_one_stream = not kernel.reduced and sum(block > 1 for block in kernel.blocks.values()) == 1
    least = _MIN_BYTES_TO_PREFETCH_STREAM if is_one_stream else _MIN_BYTES_TO_PREFETCH
    prefetch = bytes_touched(kernel.accesses) >= least
    streaming = any(footprint(store) >= MIN_BYTES_TO_STREAM for store in kernel.stores)
    return replace(kernel, tiling=replace(kernel.tiling_as(CppTiling), prefetch=prefetch, streaming_stores=streaming))


def tile_for_cpp(kernel: Kernel) -> Kernel:
    """The last axis with a block is the vector loop. In a reduction each of its lanes has its own accumulator."""
    inner_reduction = bool(kernel.reduced) and not is_outer_reduction(kernel)
    if unflattened := _unflatten(kernel, kernel.reduced if inner_reduction else kernel.axes):
        return tile_for_cpp(unflattened)
    if inner_reduction:
        kernel = collapse_axes(kernel, [kernel.axes], contiguous_tail(kernel, kernel.reduced, _divisions_left))
        kernel = unroll_reduced_period(kernel)
        length = kernel.reduced[-1].size.static or max(kernel.reduced[-1].size.hint, _MIN_ACCUMULATORS)
        block = length if length < _MIN_ACCUMULATORS else next_power_of_2(length + 1) // 2
        return _with_blocks(kernel, {kernel.reduced[-1]: min(_ACCUMULATORS, block)})
    if not kernel.axes:
        return replace(kernel, tiling=CppTiling(()))
    outer, inner = contiguous_tail(kernel, kernel.axes, _divisions_left)
    if unrolled := unroll_short_rows(kernel, outer, inner):
        return tile_for_cpp(unrolled)
    if kernel.reduced:
        if tiled := _with_transposed_rows(kernel, outer, inner):
            return tiled
        kernel = collapse_axes(kernel, [outer, inner], [kernel.reduced])
        block = next_power_of_2(volume(kernel.axes).hint // _MIN_BLOCKS)
        return _with_blocks(kernel, {kernel.axes[-1]: min(max(block, _ACCUMULATORS), _COLUMNS)})
    if transposed := _transposed_axes(kernel, outer, inner):
        kernel = collapse_axes(kernel, [[axis for axis in outer if axis not in transposed], transposed, inner], [])
        return _with_blocks(kernel, dict(zip(kernel.axes[-2:], _TRANSPOSE_TILE, strict=True)))
    kernel = unroll_period(collapse_axes(kernel, [outer, inner], []))
    *rows, lanes = kernel.axes
    if rows and has_costly_columns(kernel):
        block = next_power_of_2(rows[0].size.hint // _MIN_BLOCKS)
        return _with_blocks(kernel, {rows[0]: min(block, _ROWS), lanes: _COLUMNS})
    return _with_blocks(kernel, {lanes: _POINTWISE_BLOCK})


def _with_transposed_rows(kernel: Kernel, outer: Axes, inner: Axes) -> Kernel | None:
    """For an outer reduction of which some accesses run along the reduced axis."""
    while unflattened := _unflatten(kernel, kernel.reduced):
        kernel = unflattened
    if kernel.may_collide or not (down := _transposed_axes(kernel, kernel.reduced, inner)):
        return None
    if down != list(kernel.reduced[-len(down) :]):
        return None
    kernel = collapse_axes(kernel, [outer, inner], [kernel.reduced[: -len(down)], down])
    rows, lanes = _TRANSPOSE_TILE_IN_REDUCTION
    kernel = _with_blocks(kernel, {kernel.axes[-1]: lanes})
    return replace(kernel, tiling=replace(kernel.tiling_as(CppTiling), transposed_rows=rows))


def _with_blocks(kernel: Kernel, wanted: dict[Var, int]) -> Kernel:
    blocks = {axis: max(min(block, axis.size.static or block), 2) for axis, block in wanted.items()}
    split_points = _split_points(kernel, list(blocks)[-1])
    sizes = tuple(blocks.get(axis, 1) for axis in kernel.axes + kernel.reduced)
    return replace(kernel, tiling=CppTiling(sizes, split_points))


def _divisions_left(kernel: Kernel, loop: Var) -> int:
    """The divisions by which the loop variable is still decoded, in the worst of the loop's segments."""
    roots = [*kernel.effects, *(child for node in kernel.reductions for child in node.children)]
    segments = segments_of(loop, _split_points(kernel, loop))
    return max(len(divisions(walk(segment.restrict(roots)), segment.local)) for segment in segments)


def _unflatten(kernel: Kernel, axes: Axes) -> Kernel | None:
    """Split the innermost axis into rows and columns, if the kernel divides it by a row length anyway."""
    if not axes or kernel.has_scan:
        return None
    *outer, axis = axes
    for length in divisors(kernel, axis):
        if max(PERIODS) < length.hint <= axis.size.hint // 2 and axis.size.multiple_of(length):
            rows = Var(axis.size // length, f"{axis.name}_rows", axis.is_reduced)
            columns = Var(length, f"{axis.name}_in_row", axis.is_reduced)
            kernel = replace(kernel, effects=substitute(kernel.effects, {axis: rows.index * length + columns.index}))
            split = (*outer, rows, columns)
            return replace(kernel, reduced=split) if axis.is_reduced else replace(kernel, axes=split)
    return None


def _transposed_axes(kernel: Kernel, outer: Axes, inner: Axes) -> Axes:
    """Find the largest access that is transposed to the inner axes. Returns the outer axes it is contiguous along."""
    for access in largest_first(kernel):
        if isinstance(access, Scatter) or approximate_stride(access.address, inner[-1]) <= max(PERIODS):
            continue
        run: list[Var] = []
        for axis in reversed(outer):
            if access.address.coefficient(axis) is volume(run):
                run.insert(0, axis)
        if volume(run).hint >= max(PERIODS):
            return run
    return []


def _split_points(kernel: Kernel, lanes: Var) -> tuple[Index, ...]:
    """Where masks change along the vector loop. A point is left out unless its order among the others is provable."""
    if kernel.has_scan or kernel.may_collide:
        return ()
    conditions = (condition for node in kernel.nodes if lanes in node.free for condition in conditions_of(node))
    boundaries = (boundary_of(condition, lanes) for condition in conditions)
    ends = [ZERO, lanes.size]
    for point in dict.fromkeys(boundary.position for boundary in boundaries if boundary):
        for slot in range(1, len(ends)):
            between = nonnegative(point - ends[slot - 1]) and nonnegative(ends[slot] - point)
            if between and point not in ends:
                ends.insert(slot, point)
    points = tuple(ends[1:-1])
    if len(points) > _MAX_SPLIT_POINTS or len(points) * len(kernel.nodes) > MAX_COPIED_NODES:
        return ()
    return points
