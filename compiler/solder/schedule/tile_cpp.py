"""Vector lanes and threads for a CPU."""

from __future__ import annotations

from dataclasses import replace

from solder.ir.index import FloorDiv, Mod, Var, spread, volume
from solder.ir.node import find
from solder.ir.program import Kernel, Tiling
from solder.ir.values import substitute
from solder.schedule.loops import Groups, join
from solder.schedule.traffic import reduces_across_rows

_CPU_LANES = 64
_CPU_CHUNK = 4096
_LEAST_POINTS_TO_THREAD = 1 << 15


def with_threads(kernel: Kernel) -> Kernel:
    assert kernel.tiling
    return replace(kernel, tiling=replace(kernel.tiling, threaded=kernel.points >= _LEAST_POINTS_TO_THREAD))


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


def tile_for_cpp(kernel: Kernel) -> Kernel:
    """One axis has a block. Its lanes are the vector loop, and in a reduction each has its own accumulator."""
    if kernel.reduced and not reduces_across_rows(kernel):
        kernel = join(kernel, [kernel.axes], _contiguous_tail(kernel, kernel.reduced))
        lanes, block = kernel.reduced[-1], _CPU_LANES
    elif kernel.axes:
        kernel = join(kernel, _contiguous_tail(kernel, kernel.axes), [kernel.reduced])
        lanes, block = kernel.axes[-1], _CPU_LANES if kernel.reduced else _CPU_CHUNK
    else:
        return replace(kernel, tiling=Tiling(()))
    block = max(min(block, lanes.size.static or block), 2)
    return replace(kernel, tiling=Tiling(tuple(block if axis is lanes else 1 for axis in kernel.axes + kernel.reduced)))
