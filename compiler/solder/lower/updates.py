"""Finds the parts of an input that an update really changes.

torch traces `x[3:5] = y` as a copy of `x` with one slice replaced, and then copies all of that over `x`.
"""

from collections.abc import Callable
from typing import Any

from torch import fx

from solder.frontend.editing import is_view
from solder.ir.index import ONE, as_index
from solder.ir.memory import View
from solder.ir.program import Handle
from solder.lower.movement import slice_start
from solder.lower.rule import Unsupported, aten

_SCATTERS = (aten.slice_scatter.default, aten.select_scatter.default)
# Each region is a launch of its own.
_MAX_PATCHES = 8


def changed_regions(
    destination: View, source: fx.Node, lowered: Callable[[Any], Any], depth: int = 0
) -> list[tuple[View, fx.Node]]:
    """Copies that, in this order, have the effect of copying `source` over `destination`."""
    if lowered(source) is destination:
        return []
    whole = [(destination, source)]
    if source.target not in _SCATTERS or source.kwargs or depth == _MAX_PATCHES:
        return whole
    base, patch, *where = source.args
    assert isinstance(base, fx.Node) and isinstance(patch, fx.Node)
    known = isinstance(lowered(patch), View) and not any(isinstance(item, Handle) for item in lowered(where))
    if not known or getattr(lowered(base), "shape", None) != destination.shape:
        return whole
    earlier = changed_regions(destination, base, lowered, depth + 1)
    if any(region is destination for region, _ in earlier):
        return whole
    try:
        region = region_of(destination, lowered(patch), *lowered(where))
    except Unsupported:
        return whole
    if not earlier:  # Then the region still has its old values, and the patch may itself be a patch of those.
        return changed_regions(region, patch, lowered, depth + 1)
    return [*(copy for copy in earlier if copy[0] is not region), (region, patch)]


def is_last_use_of_own(node: fx.Node) -> bool:
    """Whether the first operand is memory that the graph made, and that nothing sees after this node."""
    source = node.all_input_nodes[0]
    is_own = source.op == "call_function" and not is_view(source) and not any(map(is_view, source.users))
    return is_own and max(source.users) is node


def region_of(base: View, patch: View, dim: int = 0, start: Any = None, _end: Any = None, step: Any = 1) -> View:
    dim %= base.rank
    first = slice_start(start, base.shape[dim])
    if patch.rank == base.rank:
        return base.narrow(dim, first, patch.shape[dim], as_index(step))
    return base.narrow(dim, first, ONE).squeeze(dim)
