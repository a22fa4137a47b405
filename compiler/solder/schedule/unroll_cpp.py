"""Unrolls a CPU kernel's short rows and periods, so that its vector loop is long and has no divisions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from solder.ir.effects import UNIQUE, Effect, Scatter
from solder.ir.index import Index, Mod, Var, as_index, ceil_div, delinearize, volume
from solder.ir.mask import ALWAYS, ge_zero
from solder.ir.node import N, Node, find, replace_nodes
from solder.ir.program import Kernel
from solder.ir.values import Reduce, apply, mask_value, substitute
from solder.schedule.loops import divisions

PERIODS = (2, 3, 4, 8)
"""The interleavings that the C++ compiler turns into shuffles."""
MAX_COPIED_NODES = 4000
"""Bounds the copies of a kernel's body, and with them its build time."""
_MAX_UNROLLED_REDUCTIONS = 4


def divisors(kernel: Kernel, axis: Var) -> list[Index]:
    """What the axis itself is divided by."""
    direct = (atom for atom in divisions(kernel.nodes, axis) if axis in atom.dividend.children)
    return [atom.size if isinstance(atom, Mod) else atom.divisor for atom in direct]


def _may_unroll(kernel: Kernel, times: int | None) -> bool:
    plain = not (kernel.checks or any(isinstance(store, Scatter) for store in kernel.stores))
    disjoint = not {buffer.root for buffer in kernel.reads} & {buffer.root for buffer in kernel.writes}
    return plain and disjoint and times in PERIODS and len(kernel.nodes) * max(PERIODS) <= MAX_COPIED_NODES


def unroll_short_rows(kernel: Kernel, outer: Sequence[Var], inner: Sequence[Var]) -> Kernel | None:
    """Unroll a short row, such as a pixel's colours, so that the vector loop runs across rows."""
    length = volume(inner).static or 0
    if not ((outer or kernel.reduced) and _may_unroll(kernel, length)) or len(kernel.stores) > len(kernel.writes):
        return None
    if kernel.reduced and (kernel.has_scan or length > _MAX_UNROLLED_REDUCTIONS):
        return None
    copies = (substitute(kernel.effects, delinearize(as_index(offset), inner)) for offset in range(length))
    return replace(kernel, axes=tuple(outer), effects=tuple(effect for copy in copies for effect in copy))


def _period(kernel: Kernel, lanes: Var) -> int | None:
    """How often to unroll the vector loop to make `x // 2`, `x % 2` and the like disappear."""
    period = math.lcm(*(divisor.static or 0 for divisor in divisors(kernel, lanes)))
    return period if _may_unroll(kernel, period) and lanes.size.hint > period else None


def unroll_reduced_period(kernel: Kernel) -> Kernel:
    """Each reduction takes a whole period as one term."""
    *outer, lanes = kernel.reduced
    if kernel.has_scan or not (period := _period(kernel, lanes)) or not lanes.size.multiple_of(period):
        return kernel
    group = Var(lanes.size // period, lanes.name, True)
    unrolled: dict[Node, Node] = {}

    def copies(root: N) -> list[N]:
        places = (group.index * period + offset for offset in range(period))
        return [replace_nodes([root], unrolled | {lanes: place})[0] for place in places]

    for reduction in find(Reduce, kernel.effects):
        terms = copies(reduction.body)
        unrolled[reduction] = Reduce(reduction.dtype, reduction.op, reduce(partial(apply, reduction.op), terms))
    effects = tuple(dict.fromkeys(copy for effect in kernel.effects for copy in copies(effect)))
    return replace(kernel, reduced=(*outer, group), effects=effects)


def unroll_period(kernel: Kernel) -> Kernel:
    *outer, lanes = kernel.axes
    if not (period := _period(kernel, lanes)):
        return kernel
    group = Var(ceil_div(lanes.size, period), lanes.name, False)
    effects: list[Effect] = []
    for offset in range(period):
        place = group.index * period + offset
        # The last group may be short. It becomes a segment of its own, so the others lose this mask.
        inside = ge_zero(lanes.size - 1 - place)
        for store in substitute(kernel.stores, {lanes: place}, inside):
            guarded = Scatter(store.view, store.index, store.value, UNIQUE, mask_value(inside))
            effects.append(store if inside is ALWAYS else guarded)
    return replace(kernel, axes=(*outer, group), effects=tuple(effects))
