"""Estimates of a kernel's memory traffic and arithmetic, and what converts launches and arithmetic to bytes."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from solder.ir.effects import Access, Store
from solder.ir.index import FloorDiv, Index, Mod, Var, volume
from solder.ir.memory import Buffer
from solder.ir.node import Node
from solder.ir.ops import OPS
from solder.ir.program import Kernel
from solder.ir.values import Apply, Cast, Load
from solder.target import Target

BYTES_PER_OPERATION = 0.1
"""The bytes that memory delivers in the time of one addition."""
_RARE = 1 / 16  # A term that changes at fewer of an axis's points than this is a jump rather than a stride.


def launch_bytes(target: Target) -> int:
    """The bytes that memory delivers in the time of one kernel launch."""
    return 4 << 20 if target.language == "triton" else 32 << 10


@lru_cache(maxsize=1 << 12)
def footprint(access: Access) -> int:
    """The distinct bytes that an access touches."""
    return min(volume(access.address.free).hint * access.view.dtype.itemsize, access.view.buffer.bytes)


def largest_first(kernel: Kernel) -> list[Access]:
    accesses: list[Access] = [*kernel.stores, *kernel.loads]
    return sorted(accesses, key=footprint, reverse=True)


def bytes_touched(accesses: Iterable[Access]) -> int:
    totals: Counter[Buffer] = Counter()
    for access in accesses:
        totals[access.view.buffer] += footprint(access)
    return sum(min(total, buffer.bytes) for buffer, total in totals.items())


def cost_of(node: Node) -> int:
    """In additions."""
    if isinstance(node, Apply):
        return OPS[node.op].cost
    return 1 if isinstance(node, Load | Cast | FloorDiv | Mod) else 0


def operations(kernel: Kernel) -> int:
    """The work at each point, in additions."""
    return sum(map(cost_of, kernel.nodes))


def approximate_stride(index: Index, axis: Var) -> float:
    """About how far the index moves when the axis moves by one. Rare jumps count only if it moves in no other way."""
    often = rarely = 0.0
    for atom in dict.fromkeys(index.children):
        if axis not in atom.free:
            continue
        rate = approximate_stride(atom.dividend, axis) if isinstance(atom, FloorDiv | Mod) else 1
        if isinstance(atom, FloorDiv):
            rate /= max(atom.divisor.hint, 1)
        distance = abs(index.coefficient(atom).hint) * rate
        if rate >= _RARE:
            often += distance
        else:
            rarely += distance
    return often or rarely


def in_memory_order(axes: Iterable[Var], access: Access | None) -> tuple[Var, ...]:
    """Outermost first. The axes that the access ignores come before all others."""
    if access is None:
        return tuple(axes)
    return tuple(sorted(axes, key=lambda axis: -(approximate_stride(access.address, axis) or math.inf)))


def largest_reduced_load(kernel: Kernel) -> Load | None:
    """If large ones lie in different orders, one that is read down its columns, as that tile is wide both ways."""
    axes = kernel.axes + kernel.reduced
    loads = sorted(
        (load for load in kernel.loads if load.address.free & set(kernel.reduced)), key=footprint, reverse=True
    )
    large = (load for load in loads if load.address.free >= set(axes) and 2 * footprint(load) >= footprint(loads[0]))
    return next((load for load in large if not in_memory_order(axes, load)[-1].is_reduced), loads[0] if loads else None)


def stored_as_columns(kernel: Kernel) -> list[Store]:
    """The stores of a reduction's whole rows in which neighbours in memory belong to different rows."""
    whole = filter(kernel.runs_over_every_axis, kernel.stores)
    return [store for store in whole if not in_memory_order(kernel.every_axis, store)[-1].is_reduced]


def is_outer_reduction(kernel: Kernel) -> bool:
    """Whether neighbours in memory belong to different results, as in a column sum."""
    load = largest_reduced_load(kernel)
    return load is not None and not in_memory_order(kernel.axes + kernel.reduced, load)[-1].is_reduced
