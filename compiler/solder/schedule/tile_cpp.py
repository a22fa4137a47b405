"""Vector lanes and threads for a CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from solder.ir.effects import Scatter
from solder.ir.index import ZERO, Index, Mod, Var, as_index, nonnegative, spread, volume
from solder.ir.node import walk
from solder.ir.pieces import conditions_of, pieces_of, turn_of
from solder.ir.program import Kernel, Tiling
from solder.ir.values import substitute
from solder.schedule.keep import has_costly_columns
from solder.schedule.loops import contiguous_tail, divisions, join, power_of_two_above
from solder.schedule.traffic import footprint, operations, pace, reduces_across_rows

Axes = Sequence[Var]

_LEAST_ACCUMULATORS = 8
_ACCUMULATORS = 64
_COLUMNS = 256
_ROWS = 64
_CHUNK = 1024
_TILE = 64, 16
_PERIODS = (2, 3, 4, 8)
"""The interleavings that the C++ compiler turns into shuffles."""
_LEAST_BLOCKS = 8
_LEAST_WORK_TO_THREAD = 1 << 18
# These bound the copies of a kernel's body, and with them its build time.
_MOST_CUTS = 8
_MOST_COPIED_NODES = 4000


def with_threads(kernel: Kernel) -> Kernel:
    assert kernel.tiling
    grain = max(_LEAST_WORK_TO_THREAD // (operations(kernel) + 1), 1)
    small = volume(kernel.axes + kernel.reduced).static is not None and kernel.points < grain
    single = all(nonnegative(kernel.blocks[axis] - axis.size) for axis in kernel.axes)
    return replace(kernel, tiling=replace(kernel.tiling, grain=0 if small or single else grain))


def tile_for_cpp(kernel: Kernel) -> Kernel:
    """The last axis with a block is the vector loop. In a reduction each of its lanes has its own accumulator."""
    along_rows = bool(kernel.reduced) and not reduces_across_rows(kernel)
    if factored := _factor(kernel, kernel.reduced if along_rows else kernel.axes):
        return tile_for_cpp(factored)
    if along_rows:
        kernel = join(kernel, [kernel.axes], contiguous_tail(kernel, kernel.reduced, _divisions_left))
        length = kernel.reduced[-1].size.static or max(kernel.reduced[-1].size.hint, _LEAST_ACCUMULATORS)
        return _with_blocks(kernel, {kernel.reduced[-1]: min(_ACCUMULATORS, power_of_two_above(length + 1) // 2)})
    if not kernel.axes:
        return replace(kernel, tiling=Tiling(()))
    outer, inner = contiguous_tail(kernel, kernel.axes, _divisions_left)
    if kernel.reduced:
        kernel = join(kernel, [outer, inner], [kernel.reduced])
        share = power_of_two_above(volume(kernel.axes).hint // _LEAST_BLOCKS)
        return _with_blocks(kernel, {kernel.axes[-1]: min(max(share, _ACCUMULATORS), _COLUMNS)})
    if unrolled := _unroll_short_rows(kernel, outer, inner):
        return tile_for_cpp(unrolled)
    if crossing := _crossing_axes(kernel, outer, inner):
        kernel = join(kernel, [[axis for axis in outer if axis not in crossing], crossing, inner], [])
        return _with_blocks(kernel, dict(zip(kernel.axes[-2:], _TILE, strict=True)))
    kernel = _unroll_period(join(kernel, [outer, inner], []))
    *rows, lanes = kernel.axes
    if rows and has_costly_columns(kernel):
        share = power_of_two_above(rows[0].size.hint // _LEAST_BLOCKS)
        return _with_blocks(kernel, {rows[0]: min(share, _ROWS), lanes: _COLUMNS})
    return _with_blocks(kernel, {lanes: _CHUNK})


def _with_blocks(kernel: Kernel, wanted: dict[Var, int]) -> Kernel:
    blocks = {axis: max(min(block, axis.size.static or block), 2) for axis, block in wanted.items()}
    cuts = _cuts(kernel, list(blocks)[-1])
    sizes = tuple(blocks.get(axis, 1) for axis in kernel.axes + kernel.reduced)
    return replace(kernel, tiling=Tiling(sizes, cuts=cuts))


def _divisions_left(kernel: Kernel, loop: Var) -> int:
    """In the worst of the pieces that the loop would be cut into."""
    roots = [*kernel.effects, *(child for node in kernel.contractions for child in node.children)]
    return max(len(divisions(walk(one.restrict(roots)), one.local)) for one in pieces_of(loop, _cuts(kernel, loop)))


def _divisors(kernel: Kernel, axis: Var) -> list[Index]:
    """What the axis itself is divided by."""
    direct = (atom for atom in divisions(kernel.nodes, axis) if axis in atom.dividend.children)
    return [atom.size if isinstance(atom, Mod) else atom.divisor for atom in direct]


def _factor(kernel: Kernel, axes: Axes) -> Kernel | None:
    """The innermost of the axes as two, if it runs through whole rows of something that it has to divide to find."""
    for length in _divisors(kernel, axes[-1]) if axes and not kernel.scans else ():
        axis = axes[-1]
        if max(_PERIODS) < length.hint <= axis.size.hint // 2 and axis.size.multiple_of(length):
            rows, columns = (
                Var(axis.size // length, f"{axis.name}_rows", axis.inner),
                Var(length, f"{axis.name}_in_row", axis.inner),
            )
            effects = substitute(kernel.effects, {axis: rows.index * length + columns.index})
            split = (*axes[:-1], rows, columns)
            return (
                replace(kernel, effects=effects, reduced=split)
                if axis.inner
                else replace(kernel, effects=effects, axes=split)
            )
    return None


def _crossing_axes(kernel: Kernel, outer: Axes, inner: Axes) -> Axes:
    """The outer axes along which the largest load that strides across the inner ones is contiguous."""
    for load in sorted(kernel.loads, key=footprint, reverse=True):
        if pace(load.address, inner[-1]) <= max(_PERIODS):
            continue
        run: list[Var] = []
        for axis in reversed(outer):
            if load.address.coefficient(axis) is volume(run):
                run.insert(0, axis)
        if volume(run).hint >= max(_PERIODS):
            return run
    return []


def _cuts(kernel: Kernel, lanes: Var) -> tuple[Index, ...]:
    """Where the masks change along the lanes. A position is left out if its place among the others is not certain."""
    if kernel.scans or kernel.may_collide:
        return ()
    conditions = (condition for node in kernel.nodes if lanes in node.free for condition in conditions_of(node))
    bounds = [ZERO, lanes.size]
    for position in dict.fromkeys(turn.position for condition in conditions if (turn := turn_of(condition, lanes))):
        for place in range(1, len(bounds)):
            between = nonnegative(position - bounds[place - 1]) and nonnegative(bounds[place] - position)
            if between and position not in bounds:
                bounds.insert(place, position)
    cuts = tuple(bounds[1:-1])
    return cuts if len(cuts) <= _MOST_CUTS and len(cuts) * len(kernel.nodes) <= _MOST_COPIED_NODES else ()


def _may_unroll(kernel: Kernel, times: int | None) -> bool:
    plain = not (kernel.checks or any(isinstance(store, Scatter) for store in kernel.stores))
    apart = not {buffer.root for buffer in kernel.reads} & {buffer.root for buffer in kernel.writes}
    return plain and apart and times in _PERIODS and len(kernel.nodes) * max(_PERIODS) <= _MOST_COPIED_NODES


def _unroll_short_rows(kernel: Kernel, outer: Axes, inner: Axes) -> Kernel | None:
    """Each point does a whole row, such as a pixel's colours, and so the lanes go down the rows."""
    length = volume(inner).static or 0
    if not (outer and _may_unroll(kernel, length)) or len(kernel.stores) > len(kernel.writes):
        return None
    copies = (substitute(kernel.effects, spread(as_index(place), inner)) for place in range(length))
    return replace(kernel, axes=tuple(outer), effects=tuple(effect for copy in copies for effect in copy))


def _unroll_period(kernel: Kernel) -> Kernel:
    """Each point does as many neighbours as make `x // 2`, `x % 2` and their like disappear."""
    *outer, lanes = kernel.axes
    period = math.lcm(*(divisor.static or 0 for divisor in _divisors(kernel, lanes)))
    if not (_may_unroll(kernel, period) and lanes.size.multiple_of(period) and lanes.size.hint > period):
        return kernel
    group = Var(lanes.size // period, lanes.name, False)
    copies = (substitute(kernel.effects, {lanes: group.index * period + place}) for place in range(period))
    return replace(kernel, axes=(*outer, group), effects=tuple(effect for copy in copies for effect in copy))
