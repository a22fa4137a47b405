"""Scatters: a copy of the operand, and then a kernel that stores into it at the positions in an index tensor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from solder.ir.dtypes import arithmetic_type
from solder.ir.effects import SET, Scatter
from solder.ir.index import ONE, Shape, ravel, unravel, volume
from solder.ir.memory import View, coordinates, dense_buffer, replaced
from solder.ir.program import axes_of
from solder.ir.values import TRUE, Indirect, Value, apply, const, identity, index_value, load, where
from solder.lower.bits import from_ordered_int, to_ordered_int
from solder.lower.indexing import advanced_index, at_least_1d, indirect_index, require_fit
from solder.lower.pointwise import floor_divide
from solder.lower.rule import Argument, R, Site, Unsupported, aten, element, lowers

_SCATTER_OPS = {None: SET, "add": "add", "sum": "add", "mean": "add", "amax": "maximum", "amin": "minimum"}
_MIN_SPARED = 1 << 21  # Elements. Fewer do not pay for another launch.
SCATTERS: set[Any] = set()


def _scatters(*ops: Any) -> Callable[[R], R]:
    SCATTERS.update(ops)
    return lowers(*ops, checks_indices=True)


class Writes(NamedTuple):
    """For each element of `shape`, a value and its place in the result."""

    shape: Shape
    place: Shape
    value: Value


def _scatter(site: Site, base: View, writes: Writes, reduce: str | None = None, include_self: bool = True) -> None:
    out = site.out
    needs_fixed_order = out.buffer.device.type != "cpu" and torch.are_deterministic_algorithms_enabled()
    if reduce not in _SCATTER_OPS or needs_fixed_order or writes.value.dtype != out.dtype:
        raise Unsupported
    op = _SCATTER_OPS[reduce]

    def write(target: View, how: str, value: Value) -> None:
        site.run(coordinates(writes.shape), Scatter(target, writes.place[: out.rank], value, how, TRUE))

    def encoded(value: Value) -> Value:
        """In a type that has the atomic operation. A 16-bit sum is thus rounded once, not at every term."""
        if op == SET:
            return value
        return value.widened() if op == "add" else to_ordered_int(value.widened(), nan_is_greatest=op == "maximum")

    old, new = encoded(load(base, out.index)), encoded(writes.value)
    is_plain_sum = op == "add" and reduce != "mean" and include_self
    if is_plain_sum and (site.rounds_to_half or site.ends_in_half) and _sum_in_slots(site, old, writes):
        return
    target = out if new.dtype == out.dtype and reduce != "mean" else site.temporary(new.dtype)
    if target is not base:
        site.define(target, old)
    if not include_self:
        write(target, SET, identity(op, new.dtype))
    write(target, op, new)
    if target is out:
        return
    result = load(target, out.index)
    if reduce == "mean":
        site.define(counts := site.temporary(torch.int32), const(include_self, torch.int32))
        write(counts, "add", const(1, torch.int32))
        count = apply("maximum", load(counts, out.index), 1).to(result.dtype)
        if result.dtype.is_floating_point:
            result /= count
        else:
            result = floor_divide(result.to(out.dtype).widened(), count)
    site.define(out, from_ordered_int(result, arithmetic_type(out.dtype)) if op != "add" else result)


def _sum_in_slots(site: Site, old: Value, writes: Writes) -> bool:
    """If few rows of a result that ends in 16 bits get terms, as in an embedding's gradient, only those get fp32 sums.

    A row's slot is the position of any one of the indices that name it. All other rows share one slot of zeros.
    """
    out, index = site.out, coordinates(writes.shape)
    chosen = [dim for dim in range(out.rank) if writes.place[dim] not in index]
    if len(chosen) != 1:
        return False
    (dim,) = chosen
    row, rows = writes.place[dim], out.shape[dim]
    positions = axes_of(tuple(i for i in index if i.free and i.free <= row.free))
    count = volume(positions)
    if not count.static or not rows.static or (1 - 2 * count.static / rows.static) * out.numel.hint < _MIN_SPARED:
        return False
    device = out.buffer.device
    slots = dense_buffer(site.new_name(), torch.int32, device, (rows,), [0]).whole
    sums = dense_buffer(site.new_name(), old.dtype, device, replaced(out.shape, dim, count + 1), out.memory_order).whole

    def in_slot(place: Shape) -> Shape:
        return replaced(place, dim, Indirect(count + 1, load(slots, (place[dim],))).index)

    position = ravel([axis.index for axis in positions], [axis.size for axis in positions])
    site.define(slots, index_value(count, torch.int32))
    site.define(sums, const(-0.0, old.dtype))  # Adding this changes nothing, not even the sign of a zero.
    site.run((position,), Scatter(slots, (row,), index_value(position, torch.int32), SET, TRUE), writes.shape)
    site.run(index, Scatter(sums, in_slot(writes.place[: out.rank]), writes.value.widened(), "add", TRUE))
    site.define(out, old + load(sums, in_slot(out.index)))
    return True


def _source(source: Argument, index: Shape, dtype: torch.dtype) -> Value:
    """A tensor keeps its type, as eager converts none."""
    return load(source, index) if isinstance(source, View) else element(source, index, dtype)


def _slices(site: Site, x: View, dim: int, indices: View, source: Argument, from_end: bool = False) -> Writes:
    """`x[i][indices[j]] = source[i][j]`"""
    x, dim = at_least_1d(x), dim % max(x.rank, 1)
    shape = replaced(x.shape, dim, indices.numel)
    require_fit(at_least_1d(indices), (shape[dim],))
    if isinstance(source, View) and site.name == "index_fill":
        require_fit(source, ())
    elif isinstance(source, View):
        require_fit(at_least_1d(source), shape)
    index = coordinates(shape)
    place = replaced(index, dim, indirect_index(site, indices, (index[dim],), x.shape[dim], from_end=from_end))
    return Writes(shape, place, _source(source, index, x.dtype))


def _copy_if_no_indices(site: Site, x: View, indices: View) -> bool:
    """torch lets empty indices have any rank, so they are handled before their shape is used."""
    if empty := indices.numel.static == 0:
        site.define(site.out, site.read(x))
    return empty


@_scatters(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@_scatters(aten.scatter_reduce.two)
def _scatter_elements(
    site: Site, x: View, dim: int, indices: View, source: Argument, reduce: str | None = None, include_self: bool = True
) -> None:
    """`x[i][indices[i][j]] = source[i][j]`"""
    if _copy_if_no_indices(site, x, indices):
        return
    indices, shape = at_least_1d(indices), at_least_1d(x).shape
    position = indirect_index(site, indices, indices.index, shape[dim], from_end=False)
    place = replaced(indices.index, dim % len(shape), position)
    _scatter(site, x, Writes(indices.shape, place, _source(source, indices.index, x.dtype)), reduce, include_self)


@_scatters(aten.scatter_add.default)
def _scatter_add(site: Site, x: View, dim: int, indices: View, source: View) -> None:
    _scatter_elements(site, x, dim, indices, source, "sum")


@_scatters(aten.index_add.default)
def _index_add(site: Site, x: View, dim: int, indices: View, source: View, alpha: Argument = 1) -> None:
    writes = _slices(site, x, dim, indices, source)
    scaled = writes.value.widened() * element(alpha, (), x.dtype).widened()
    _scatter(site, x, writes._replace(value=scaled.to(source.dtype)), "add")


@_scatters(aten.index_reduce.default, aten.index_copy.default)
def _index_reduce(
    site: Site, x: View, dim: int, indices: View, source: View, reduce: str | None = None, include_self: bool = True
) -> None:
    _scatter(site, x, _slices(site, x, dim, indices, source), reduce, include_self)


@_scatters(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(site: Site, x: View, dim: int, indices: View, value: Argument) -> None:
    _scatter(site, x, _slices(site, x, dim, indices, value, from_end=True))


@_scatters(aten.put.default)
def _put(site: Site, x: View, indices: View, source: View, accumulate: bool = False) -> None:
    if source.numel is not indices.numel:
        raise Unsupported
    if not _copy_if_no_indices(site, x, indices):
        (each,) = coordinates([indices.numel])
        position = indirect_index(site, indices, unravel(each, indices.shape), x.numel, from_end=True)
        writes = Writes((indices.numel,), unravel(position, x.shape), load(source, unravel(each, source.shape)))
        _scatter(site, x, writes, "add" if accumulate else None)


@_scatters(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(site: Site, x: View, indices: list[View | None], values: View, accumulate: bool = False) -> Value | None:
    if values.dtype != x.dtype or len(indices) > x.rank:
        raise Unsupported
    while values.rank and values.shape[0] is ONE:
        values = values.squeeze(0)
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == torch.bool:
        ((dim, mask),) = given
        require_fit(mask, x.shape[dim : dim + mask.rank])
        # With more dimensions than these, each chosen element would have a value of its own.
        require_fit(values, x.shape[dim + mask.rank :], broadcasts=True)
        old, new = site.read(x), site.read(values)
        new = (old.widened() + new.widened()).to(old.dtype) if accumulate else new
        return where(load(mask, site.index[dim : dim + mask.rank]), new, old)
    shape, place = advanced_index(site, x, indices)
    require_fit(values, shape, broadcasts=True)
    _scatter(site, x, Writes(shape, place, load(values, coordinates(shape))), "add" if accumulate else None)
    return None
