"""Vector lanes and threads for a CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from solder.ir.effects import Scatter
from solder.ir.index import ZERO, FloorDiv, Index, Mod, Var, as_index, nonnegative, spread, volume
from solder.ir.node import find
from solder.ir.pieces import conditions_of, turn_of
from solder.ir.program import Kernel, Tiling
from solder.ir.values import substitute
from solder.schedule.keep import has_costly_columns, keep_costly_values
from solder.schedule.loops import Groups, join, power_of_two_above
from solder.schedule.traffic import footprint, operations, pace, reduces_across_rows

Axes = Sequence[Var]

_ACCUMULATORS = 64
_COLUMNS = 256
_ROWS = 64
_CHUNK = 1024
_TILE = 64, 16
_PERIODS = (2, 3, 4, 8)
"""The interleavings that the C++ compiler turns into shuffles."""
_LEAST_BLOCKS = 8
_LEAST_WORK_TO_THREAD = 1 << 17
# These bound the copies of a kernel's body, and with them its build time.
_MOST_CUTS = 8
_MOST_COPIED_NODES = 4000


def with_threads(kernel: Kernel) -> Kernel:
    assert kernel.tiling
    grain = max(_LEAST_WORK_TO_THREAD // (operations(kernel) + 1), 1)
    never = volume(kernel.axes + kernel.reduced).static is not None and kernel.points < grain
    return replace(kernel, tiling=replace(kernel.tiling, grain=0 if never else grain))


def tile_for_cpp(kernel: Kernel) -> Kernel:
    """The last axis with a block is the vector loop. In a reduction each of its lanes has its own accumulator."""
    if kernel.reduced and not reduces_across_rows(kernel):
        kernel = join(kernel, [kernel.axes], _contiguous_tail(kernel, kernel.reduced))
        length = kernel.reduced[-1].size.static or _ACCUMULATORS
        return _with_blocks(kernel, {kernel.reduced[-1]: min(_ACCUMULATORS, power_of_two_above(length + 1) // 2)})
    if not kernel.axes:
        return replace(kernel, tiling=Tiling(()))
    outer, inner = _contiguous_tail(kernel, kernel.axes)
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
    cuts: tuple[Index, ...] = ()
    if not (kernel.scans or kernel.may_collide):
        kernel = keep_costly_values(kernel) if kernel.reduced else kernel
        cuts = _cuts(kernel, list(blocks)[-1])
    sizes = tuple(blocks.get(axis, 1) for axis in kernel.axes + kernel.reduced)
    return replace(kernel, tiling=Tiling(sizes, cuts=cuts))


def _contiguous_tail(kernel: Kernel, axes: tuple[Var, ...]) -> Groups:
    """Outer axes and inner axes. The inner ones are as many as can be one loop with no division in it."""

    def divisions(tail: tuple[Var, ...]) -> int:
        loop = Var(volume(tail), "loop", False)
        nodes = substitute(kernel.effects, spread(loop.index, tail))
        return sum(loop in node.free for kind in (FloorDiv, Mod) for node in find(kind, nodes))

    cut = max(len(axes) - 1, 0)
    while cut and divisions(axes[cut - 1 :]) <= divisions(axes[cut:]):
        cut -= 1
    return axes[:cut], axes[cut:]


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
    conditions = (condition for node in kernel.nodes if lanes in node.free for condition in conditions_of(node))
    bounds = [ZERO, lanes.size]
    for position in dict.fromkeys(turn.position for condition in conditions if (turn := turn_of(condition, lanes))):
        for place in range(1, len(bounds)):
            if position not in bounds and all(
                map(nonnegative, (position - bounds[place - 1], bounds[place] - position))
            ):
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
    atoms = (node for node in kernel.nodes if isinstance(node, FloorDiv | Mod) and lanes in node.dividend.children)
    period = math.lcm(*((atom.size if isinstance(atom, Mod) else atom.divisor).static or 0 for atom in atoms))
    if not (_may_unroll(kernel, period) and lanes.size.multiple_of(period) and lanes.size.hint > period):
        return kernel
    group = Var(lanes.size // period, lanes.name, False)
    copies = (substitute(kernel.effects, {lanes: group.index * period + place}) for place in range(period))
    return replace(kernel, axes=(*outer, group), effects=tuple(effect for copy in copies for effect in copy))
