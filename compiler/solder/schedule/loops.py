"""Reshapes a kernel's loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from solder.ir.index import FloorDiv, Index, Mod, Var, spread, volume
from solder.ir.node import find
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


def contiguous_tail(kernel: Kernel, axes: tuple[Var, ...]) -> Groups:
    """Outer axes and inner axes. The inner ones are as many as can be one loop with no division in it."""

    def divisions(tail: tuple[Var, ...]) -> int:
        loop = Var(volume(tail), "loop", False)
        nodes = substitute(kernel.effects, spread(loop.index, tail))
        return sum(loop in node.free for kind in (FloorDiv, Mod) for node in find(kind, nodes))

    cut = max(len(axes) - 1, 0)
    while cut and divisions(axes[cut - 1 :]) <= divisions(axes[cut:]):
        cut -= 1
    return axes[:cut], axes[cut:]
