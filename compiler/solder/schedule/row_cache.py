"""The CPU's row cache: stack arrays of costly values that a later reduction loop needs again, as softmax's `exp`."""

import math
from dataclasses import replace

from solder.ir.index import volume
from solder.ir.invariants import loop_invariants
from solder.ir.mask import ALWAYS, Mask, ge_zero
from solder.ir.node import Lookup, Node, rewrite, walk
from solder.ir.program import Kernel
from solder.ir.tiling import CppTiling
from solder.ir.values import Value, apply
from solder.schedule.traffic import cost_of

_MIN_COST = 6  # In additions. Anything cheaper is computed again.
_MAX_CACHED = 4
_STACK_BYTES = 1 << 19


def cache_row_values(kernel: Kernel) -> tuple[Kernel, Mask]:
    """The kernel with those values marked by the op `keep`, and the sizes at which they fit on a thread's stack."""
    if kernel.has_scan or kernel.template or kernel.may_collide:
        return kernel, ALWAYS
    chosen = set(_needed_again(kernel)[:_MAX_CACHED])
    if not chosen:
        return kernel, ALWAYS

    def mark(node: Node, new: Lookup) -> Node | None:
        value = node.rebuild(new) if node in chosen else None
        return apply("keep", value) if isinstance(value, Value) else None

    tiling = kernel.tiling_as(CppTiling)
    elements = volume(kernel.reduced) * math.prod(kernel.blocks[axis] for axis in kernel.axes)
    segments = len(tiling.split_points) + 1
    capacity = _STACK_BYTES // (sum(value.dtype.itemsize for value in chosen) * segments)
    tiling = replace(tiling, row_cache_size=int(min(max(elements.bounds[1], 1), capacity)))
    return replace(kernel, effects=rewrite(kernel.effects, mark), tiling=tiling), ge_zero(capacity - elements)


def _needed_again(kernel: Kernel) -> list[Value]:
    kept: list[Value] = []
    computed: set[Node] = set()
    available = {node for node in kernel.nodes if not any(axis.is_reduced for axis in node.free)}
    for roots in _roots_by_loop(kernel):
        fresh = list(walk(roots, skip=available | computed))
        for node in dict.fromkeys([*roots, *(child for user in fresh for child in user.children)]):
            if node in computed and isinstance(node, Value) and _cost(node, available) >= _MIN_COST:
                kept.append(node)
                available.add(node)
        computed.update(fresh)
    return kept


def has_costly_columns(kernel: Kernel) -> bool:
    """Whether rows would gain from sharing what depends on the column alone, such as a channel's scale."""
    rows, columns = kernel.axes
    shared = {node for node in kernel.nodes if columns not in node.free}
    return any(_cost(value, shared) >= _MIN_COST for value in loop_invariants(kernel.nodes, [rows]))


def _roots_by_loop(kernel: Kernel) -> list[list[Node]]:
    """What each reduction loop computes for each element."""
    loops: dict[int, list[Node]] = {}
    for root in (*(child for node in kernel.reductions for child in node.children), *kernel.effects):
        loops.setdefault(kernel.reduction_depth[root], []).append(root)
    return [loops[depth] for depth in sorted(loops)]


def _cost(value: Value, available: set[Node]) -> int:
    nodes = walk([value], skip=available)
    return sum(cost_of(node) for node in nodes if isinstance(node, Value))
