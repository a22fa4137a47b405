"""Gathers: loads at positions that an index tensor holds."""

from collections.abc import Sequence

import torch

from solder.errors import OutOfBounds
from solder.ir.dtypes import INTEGERS
from solder.ir.index import ONE, ZERO, Index, Shape, nonnegative, unravel
from solder.ir.memory import View, coordinates, replaced
from solder.ir.values import Indirect, Value, index_value, load, where
from solder.lower.rule import Site, Unsupported, aten, lowers


def indirect_index(site: Site, indices: View, at: Shape, size: Index, *, from_end: bool) -> Index:
    """The coordinate that `indices` holds at `at`. With `from_end`, a negative one counts back from the size.

    The check covers all of `indices`, as eager's does, however little of the result is used.
    """
    if indices.dtype not in INTEGERS or not nonnegative(size - 1):  # Nothing can be clamped into an empty range.
        raise Unsupported
    limit = index_value(size)
    if not site.name.startswith("_unsafe"):
        each = load(indices, indices.index).to(torch.int64)
        valid = (each >= index_value(-size if from_end else ZERO)) & (each < limit)
        extent = "" if size.static is None else f" for a dimension of size {size.static}"
        site.require(indices.shape, valid, OutOfBounds, f"{site.name}: an index is out of bounds{extent}")
    value = load(indices, at)
    if from_end:
        value = where(value < 0, value + limit.to(value.dtype), value)
    return ZERO if size is ONE else Indirect(size, value).index


def require_fit(view: View, shape: Shape, *, broadcasts: bool = False) -> None:
    """Tracing accepts some mismatched shapes. They go to ATen, which raises the right error."""
    pairs = zip(reversed(view.shape), reversed(shape), strict=False)
    fits = all(size is wanted or (broadcasts and size is ONE) for size, wanted in pairs)
    if not fits or view.rank > len(shape) or (view.rank < len(shape) and not broadcasts):
        raise Unsupported


def at_least_1d(view: View) -> View:
    return view if view.rank else view.unsqueeze(0)


def advanced_index(site: Site, x: View, indices: Sequence[View | None]) -> tuple[Shape, Shape]:
    """The shape of `x[indices]`, and the coordinates in `x` of each of its elements."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if not given or len(indices) > x.rank:
        raise Unsupported
    rank = max(index.rank for index in given.values())
    padded = [(ONE,) * (rank - index.rank) + index.shape for index in given.values()]
    broadcast = [next((size for size in sizes if size is not ONE), ONE) for sizes in zip(*padded, strict=True)]
    for one in given.values():
        require_fit(one, tuple(broadcast), broadcasts=True)
    # The broadcast dimensions replace the indexed ones if those are adjacent, and come first otherwise.
    first = min(given) if max(given) - min(given) < len(given) else 0
    whole = [size for dim, size in enumerate(x.shape) if dim not in given]
    shape = (*whole[:first], *broadcast, *whole[first:])
    index = coordinates(shape)
    at, others = index[first : first + rank], iter(index[:first] + index[first + rank :])
    return shape, tuple(
        indirect_index(site, given[dim], at, size, from_end=True) if dim in given else next(others)
        for dim, size in enumerate(x.shape)
    )


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, checks_indices=True)
def _index(site: Site, x: View, indices: list[View | None]) -> Value:
    shape, place = advanced_index(site, x, indices)
    if shape != site.out.shape:
        raise Unsupported
    return load(x, place)


@lowers(aten.gather.default, checks_indices=True)
def _gather(site: Site, x: View, dim: int, indices: View, sparse_grad: bool = False) -> Value:
    x, index = at_least_1d(x), site.index or (ZERO,)
    return load(x, replaced(index, dim % x.rank, indirect_index(site, indices, index, x.shape[dim], from_end=False)))


@lowers(aten.index_select.default, checks_indices=True)
def _index_select(site: Site, x: View, dim: int, indices: View) -> Value:
    x, index = at_least_1d(x), site.index or (ZERO,)
    require_fit(at_least_1d(indices), (at_least_1d(site.out).shape[dim],))
    position = indirect_index(site, indices, (index[dim],), x.shape[dim], from_end=False)
    return load(x, replaced(index, dim % x.rank, position))


@lowers(aten.embedding.default, checks_indices=True)
def _embedding(site: Site, table: View, indices: View, *_for_backward: object) -> Value:
    if table.rank != 2:
        raise Unsupported
    return load(table, [indirect_index(site, indices, site.index[:-1], table.shape[0], from_end=False), site.index[-1]])


@lowers(aten.take.default, checks_indices=True)
def _take(site: Site, x: View, indices: View) -> Value:
    return load(x, unravel(indirect_index(site, indices, site.index, x.numel, from_end=True), x.shape))
