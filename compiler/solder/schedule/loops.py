"""Reshapes a kernel's loops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from solder.ir.index import FloorDiv, Index, Mod, Var, delinearize, volume
from solder.ir.node import Node
from solder.ir.program import Kernel
from solder.ir.values import substitute

Groups = Sequence[Sequence[Var]]


def next_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def collapse_axes(kernel: Kernel, parallel: Groups, reduced: Groups) -> Kernel:
    """Make each group of axes one axis. Where a group is contiguous in memory, its divisions cancel."""
    mapping: dict[Var, Index] = {}

    def collapsed(groups: Groups, names: str, is_reduced: bool) -> tuple[Var, ...]:
        groups = [group for group in groups if group]
        axes = []
        for group, name in zip(groups, names[len(names) - len(groups) :], strict=True):
            axis = Var(volume(group), name, is_reduced)
            mapping.update(delinearize(axis.index, group))
            axes.append(axis)
        return tuple(axes)

    kernel = replace(kernel, axes=collapsed(parallel, "zyx", False), reduced=collapsed(reduced, "pqr", True))
    return replace(kernel, effects=substitute(kernel.effects, mapping))


def divisions(nodes: Iterable[Node], axis: Var) -> list[FloorDiv | Mod]:
    return [node for node in nodes if isinstance(node, FloorDiv | Mod) and axis in node.free]


def contiguous_tail(kernel: Kernel, axes: tuple[Var, ...], cost: Callable[[Kernel, Var], int]) -> Groups:
    """(outer axes, inner axes), with as many inner ones as can be collapsed without raising `cost`, in divisions."""

    def as_one_loop(tail: tuple[Var, ...]) -> int:
        loop = Var(volume(tail), "loop", any(axis.is_reduced for axis in tail))
        return cost(replace(kernel, effects=substitute(kernel.effects, delinearize(loop.index, tail))), loop)

    cut = max(len(axes) - 1, 0)
    while cut and as_one_loop(axes[cut - 1 :]) <= as_one_loop(axes[cut:]):
        cut -= 1
    return axes[:cut], axes[cut:]
