"""Reshapes a kernel's loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from solder.ir.index import Index, Var, spread, volume
from solder.ir.program import Kernel
from solder.ir.values import substitute

Groups = Sequence[Sequence[Var]]


def power_of_two_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def join(kernel: Kernel, parallel: Groups, reduced: Groups) -> Kernel:
    """Make each group of axes one axis. Where a group is contiguous in memory, its divisions cancel."""
    mapping: dict[Var, Index] = {}
    joined: list[tuple[Var, ...]] = []
    for groups, names, inner in ((parallel, "yx", False), (reduced, "qr", True)):
        groups = [group for group in groups if group]
        joined.append(
            tuple(Var(volume(group), name, inner) for group, name in zip(groups, names[2 - len(groups) :], strict=True))
        )
        for group, axis in zip(groups, joined[-1], strict=True):
            mapping |= spread(axis.index, group)
    return replace(kernel, axes=joined[0], reduced=joined[1], effects=substitute(kernel.effects, mapping))
