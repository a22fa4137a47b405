"""Finds the values that a CPU had better read back than compute again, such as a softmax's exponentials."""

from __future__ import annotations

import math
from dataclasses import replace

from solder.ir.index import volume
from solder.ir.mask import ALWAYS, Mask, holds
from solder.ir.node import Lookup, Node, rewrite, walk
from solder.ir.ops import OPS
from solder.ir.program import Kernel
from solder.ir.steady import steady_values
from solder.ir.values import Apply, Cast, Load, Value, apply

_LEAST_COST = 6
_MOST_KEPT = 4
_STACK_BYTES = 1 << 19


def keep_costly_values(kernel: Kernel) -> tuple[Kernel, Mask]:
    """The marked kernel, and the sizes at which its rows fit on a thread's stack."""
    assert kernel.tiling
    chosen = set(() if kernel.scans or kernel.dot or kernel.may_collide else _needed_again(kernel)[:_MOST_KEPT])
    if not chosen:
        return kernel, ALWAYS

    def mark(node: Node, new: Lookup) -> Node | None:
        value = node.rebuild(new) if node in chosen else None
        return apply("keep", value) if isinstance(value, Value) else None

    elements = volume(kernel.reduced) * math.prod(kernel.blocks[axis] for axis in kernel.axes)
    most = _STACK_BYTES // (sum(value.dtype.itemsize for value in chosen) * (len(kernel.tiling.cuts) + 1))
    tiling = replace(kernel.tiling, room=int(min(max(elements.bounds[1], 1), most)))
    return replace(kernel, effects=rewrite(kernel.effects, mark), tiling=tiling), holds(most - elements)


def _needed_again(kernel: Kernel) -> list[Value]:
    kept: list[Value] = []
    computed: set[Node] = set()
    settled = {node for node in kernel.nodes if not any(axis.inner for axis in node.free)}
    for roots in _sweeps(kernel):
        fresh = list(walk(roots, skip=settled | computed))
        for node in dict.fromkeys([*roots, *(child for user in fresh for child in user.children)]):
            if node in computed and isinstance(node, Value) and _cost(node, settled) >= _LEAST_COST:
                kept.append(node)
                settled.add(node)
        computed.update(fresh)
    return kept


def has_costly_columns(kernel: Kernel) -> bool:
    """Whether rows would gain from sharing what depends on the column alone, such as a channel's scale."""
    rows, columns = kernel.axes
    shared = {node for node in kernel.nodes if columns not in node.free}
    return any(_cost(value, shared) >= _LEAST_COST for value in steady_values(kernel.nodes, [rows]))


def _sweeps(kernel: Kernel) -> list[list[Node]]:
    """What is computed at each element, by the number of reductions that it waits for."""
    sweeps: dict[int, list[Node]] = {}
    for root in (*(child for node in kernel.contractions for child in node.children), *kernel.effects):
        sweeps.setdefault(kernel.depths[root], []).append(root)
    return [sweeps[depth] for depth in sorted(sweeps)]


def _cost(value: Value, settled: set[Node]) -> int:
    nodes = walk([value], skip=settled)
    return sum(OPS[node.op].cost if isinstance(node, Apply) else isinstance(node, Load | Cast) for node in nodes)
