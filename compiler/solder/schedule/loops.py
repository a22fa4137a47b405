"""Reshapes a kernel's loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from solder.ir.index import FloorDiv, Index, Mod, Var, spread, volume
from solder.ir.node import Node
from solder.ir.program import Kernel
from solder.ir.values import substitute

Groups = Sequence[Sequence[Var]]


def power_of_two_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def join(kernel: Kernel, parallel: Groups, reduced: Groups) -> Kernel:
    """Make each group of axes one axis. Where a group is contiguous in memory, its divisions cancel."""
    mapping: dict[Var, Index] = {}
    joined: list[tuple[Var, ...]] = []
    for groups, names, inner in ((parallel, "zyx", False), (reduced, "pqr", True)):
        groups = [group for group in groups if group]
        joined.append(
            tuple(Var(volume(group), name, inner) for group, name in zip(groups, names[3 - len(groups) :], strict=True))
        )
        for group, axis in zip(groups, joined[-1], strict=True):
            mapping |= spread(axis.index, group)
    return replace(kernel, axes=joined[0], reduced=joined[1], effects=substitute(kernel.effects, mapping))


def divisions(nodes: Iterable[Node], axis: Var) -> list[FloorDiv | Mod]:
    return [node for node in nodes if isinstance(node, FloorDiv | Mod) and axis in node.free]


def contiguous_tail(kernel: Kernel, axes: tuple[Var, ...], cost: Callable[[Kernel, Var], int]) -> Groups:
    """Outer axes and inner axes. The inner ones are as many as can be one loop at no more `cost`, in divisions."""

    def as_one_loop(tail: tuple[Var, ...]) -> int:
        loop = Var(volume(tail), "loop", any(axis.inner for axis in tail))
        return cost(replace(kernel, effects=substitute(kernel.effects, spread(loop.index, tail))), loop)

    cut = max(len(axes) - 1, 0)
    while cut and as_one_loop(axes[cut - 1 :]) <= as_one_loop(axes[cut:]):
        cut -= 1
    return axes[:cut], axes[cut:]
