"""Scans and sorts: the operations in which the order along a row matters."""

from typing import Any

import torch

from solder.frontend.routing import INVERT
from solder.ir.effects import UNIQUE, Scatter, Store
from solder.ir.index import ONE, ZERO, Index, Shape, as_index, variable
from solder.ir.mask import ge_zero
from solder.ir.memory import View, replaced
from solder.ir.program import axes_of
from solder.ir.values import TRUE, Indirect, Scan, Value, index_value, load, mask_value, where
from solder.lower.indexing import at_least_1d
from solder.lower.pointwise import is_nan
from solder.lower.rule import Site, Unsupported, aten, lowers

_SCANS = {"cumsum": "add", "cumprod": "mul", "logcumsumexp": "logaddexp", "cummax": "maximum", "cummin": "minimum"}
# Each element is compared with its whole row.
_MAX_SORT_LENGTH = 128
_MAX_UNROLLED_TERMS = 4


def _row(x: View, dim: int) -> tuple[Shape, Index]:
    """Coordinates in which one dimension is a reduced axis, and that axis."""
    position = variable("r", x.shape[dim], is_reduced=True)
    return replaced(x.index, dim % x.rank, position), position


@lowers(*(getattr(aten, name).default for name in _SCANS))
def _scan(site: Site, x: View, dim: int, dtype: Any = None) -> None:
    x = at_least_1d(x)
    index, position = _row(x, dim)

    def running(op: str, body: Value) -> Value:
        return Scan(body.dtype, op, body, position) if position.free else body

    term, op = load(x, index).to(site.out.dtype).widened(), _SCANS[site.name]
    if site.out.dtype == torch.float32 and x.buffer.device.type == "cpu" and len(site.results) == 1:
        term = term.to(torch.float64)  # As eager does, whose one accumulator takes a whole row.
    values = [running(op, term)]
    if len(site.results) == 2:  # cummax and cummin also return the last position of the running extremum.
        values.append(running("maximum", where(term.eq(values[0]) | is_nan(term), index_value(position), 0)))
    for result, value in zip(map(at_least_1d, site.results), values, strict=True):
        site.run(index, Store(result, index, value.to(result.dtype)))


def _select_by_rank(site: Site, x: View, dim: int, descending: bool, first: Index = ZERO) -> None:
    """Count the elements that come before each one, and move it there. The results hold the ranks from `first` on.

    The order is stable, and NaN is the greatest value.
    """
    x, dim = at_least_1d(x), dim % max(x.rank, 1)
    if x.shape[dim].bounds[1] > _MAX_SORT_LENGTH:
        raise Unsupported
    index, position = _row(x, dim)
    own, other = load(x, x.index), load(x, index)

    def precedes(a: Value, b: Value) -> Value:
        low, high = (b.widened(), a.widened()) if descending else (a.widened(), b.widened())
        return ~(low >= high) & ~is_nan(low) if low.dtype.is_floating_point else low < high

    earlier = mask_value(ge_zero(x.index[dim] - 1 - position))
    before = where(earlier, ~precedes(own, other), precedes(other, own)).to(torch.int32)
    ranks = site.reduce("add", before, axes_of((position,)), x.shape, x.memory_order, _MAX_UNROLLED_TERMS)
    rank = load(ranks, x.index) - index_value(first, torch.int32)
    for result, value in zip(site.results, (own, index_value(x.index[dim])), strict=True):
        result = result if result.rank == x.rank else result.unsqueeze(dim)
        count = result.shape[dim]
        kept = TRUE if count is x.shape[dim] else (rank >= 0) & (rank < index_value(count, torch.int32))
        place = replaced(x.index, dim, ZERO if count is ONE else Indirect(count, rank).index)
        site.run(x.index, Scatter(result, place, value, UNIQUE, kept))


@lowers(aten.sort.default, aten.sort.stable)
def _sort(site: Site, x: View, dim: int = -1, descending: bool = False, stable: bool | None = None) -> None:
    _select_by_rank(site, x, dim, descending)


@lowers(aten.topk.default)
def _top_k(site: Site, x: View, _k: Any, dim: int = -1, largest: bool = True, _sorted: bool = True) -> None:
    _select_by_rank(site, x, dim, descending=largest)


@lowers(aten.kthvalue.default)
def _kth_value(site: Site, x: View, k: Index | int, dim: int = -1, keepdim: bool = False) -> None:
    _select_by_rank(site, x, dim, descending=False, first=as_index(k) - 1)


@lowers(INVERT)
def _inverse(site: Site, order: View) -> None:
    place = ZERO if order.numel is ONE else Indirect(order.numel, load(order, order.index)).index
    site.run(order.index, Scatter(site.out, (place,), index_value(order.index[0]), UNIQUE, TRUE))
