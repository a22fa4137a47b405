"""Operations that only move elements: each is index arithmetic and masks."""

from collections.abc import Sequence
from typing import Any

import torch

from solder.ir.index import ZERO, Index, Shape, as_index, nonnegative, ravel, unravel, within
from solder.ir.mask import ALWAYS, Mask, ge_zero, in_bounds
from solder.ir.memory import View, replaced
from solder.ir.values import Indirect, Value, apply, index_value, load, mask_value, where
from solder.lower.rule import Argument, Site, Unsupported, aten, lowers, static

# Every element of a fused cat evaluates every input. Past this many, each input is written on its own.
_MAX_FUSED_INPUTS = 8


def _overlay(site: Site, view: View, index: Sequence[Index], mask: Mask, beneath: Value) -> Value:
    return where(mask_value(mask), load(view, index, mask).to(site.out.dtype), beneath)


@lowers(aten.cat.default)
def _cat(site: Site, inputs: list[View], dim: int = 0) -> Value | None:
    dim %= site.out.rank
    inputs = [tensor for tensor in inputs if tensor.numel is not ZERO]
    start, value = ZERO, None
    for tensor in inputs:
        length = tensor.shape[dim]
        if len(inputs) > _MAX_FUSED_INPUTS:
            # The tensor's other sizes equal the result's, but may be other expressions.
            region = site.out.narrow(dim, start, length)
            site.define(region, load(tensor, region.index))
        else:
            position = site.index[dim] - start
            loaded = load(tensor, replaced(site.index, dim, position), in_bounds(position, length)).to(site.out.dtype)
            value = loaded if value is None else where(mask_value(ge_zero(position)), loaded, value)
        start += length
    return value


def _unpadded(site: Site, padding: Sequence[Index | int]) -> Shape:
    """Coordinates in the operand. torch lists the padding from the last dimension backwards."""
    before = [*padding[::2], *[0] * site.out.rank][: site.out.rank]
    return tuple(i - amount for i, amount in zip(site.index, reversed(before), strict=True))


@lowers(aten.constant_pad_nd)
def _constant_pad(site: Site, x: View, padding: list[Index | int], value: Argument = 0) -> Value:
    index, mask = _unpadded(site, padding), ALWAYS
    for i, size in zip(index, x.shape, strict=True):
        mask &= in_bounds(i, size)
    return site.read(value) if x.numel is ZERO else _overlay(site, x, index, mask, site.read(value))


def _integer(index: Index) -> Value:
    return index_value(index, torch.int32 if index.largest_magnitude < 2**30 else torch.int64)


@lowers(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)
def _replication_pad(site: Site, x: View, padding: list[Index | int]) -> Value:
    pairs = zip(_unpadded(site, padding), x.shape, strict=True)
    return load(x, [i if within(i, size) else Indirect(size, _integer(i)).index for i, size in pairs])


@lowers(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)
def _reflection_pad(site: Site, x: View, padding: list[Index | int]) -> Value:
    def reflected(i: Index, size: Index) -> Index:
        position = _integer(i)
        mirrored = index_value(size * 2 - 2 - i, position.dtype)
        return Indirect(size, apply("minimum", apply("maximum", position, -position), mirrored)).index

    pairs = zip(_unpadded(site, padding), x.shape, strict=True)
    return load(x, [i if within(i, size) else reflected(i, size) for i, size in pairs])


def slice_start(start: Index | int | None, size: Index) -> Index:
    """Where a slice that is not empty begins."""
    position = as_index(start or 0)
    if nonnegative(position):
        return position
    if nonnegative(-position - 1) and nonnegative(position + size):
        return position + size
    if nonnegative(-position - size):
        return ZERO
    raise Unsupported


@lowers(aten.slice_scatter)
def _slice_scatter(
    site: Site, base: View, source: View, dim: int = 0, start: Any = None, end: Any = None, step: Index | int = 1
) -> Value:
    dim %= base.rank
    if source.numel is ZERO:
        return site.read(base)
    distance = site.index[dim] - slice_start(start, base.shape[dim])
    mask = in_bounds(distance, (source.shape[dim] - 1) * step + 1) & ge_zero(-(distance % static(step)))
    return _overlay(site, source, replaced(site.index, dim, distance // step), mask, site.read(base))


@lowers(aten.select_scatter)
def _select_scatter(site: Site, base: View, source: View, dim: int, index: Index | int) -> Value:
    return _slice_scatter(site, base, source.unsqueeze(dim % base.rank), dim, index)


@lowers(aten.diagonal_scatter)
def _diagonal_scatter(site: Site, base: View, source: View, offset: int = 0, rows: int = 0, columns: int = 1) -> Value:
    index, dims = site.index, (rows % base.rank, columns % base.rank)
    distance = index[columns] - index[rows] - offset
    others = (i for dim, i in enumerate(index) if dim not in dims)
    along = index[rows if static(offset) >= 0 else columns]
    return _overlay(site, source, [*others, along], ge_zero(distance, -distance), site.read(base))


@lowers(aten.flip)
def _flip(site: Site, x: View, dims: list[int]) -> Value:
    flipped = {dim % max(x.rank, 1) for dim in dims}
    return load(x, [x.shape[dim] - 1 - i if dim in flipped else i for dim, i in enumerate(site.index)])


@lowers(aten.roll)
def _roll(site: Site, x: View, shifts: list[Index | int], dims: Sequence[int] = ()) -> Value:
    if not dims or not x.rank:
        return load(x, unravel((ravel(site.index, x.shape) - shifts[0]) % x.numel, x.shape))
    index = list(site.index)
    for shift, dim in zip(shifts, dims, strict=True):
        index[dim] = (index[dim] - shift) % x.shape[dim]
    return load(x, index)


@lowers(aten.repeat)
def _repeat(site: Site, x: View, _repeats: list[Index | int]) -> Value:
    return load(x, [i % size for i, size in zip(site.index[site.out.rank - x.rank :], x.shape, strict=True)])


@lowers(aten.tril)
def _lower_triangle(site: Site, x: View, diagonal: Index | int = 0) -> Value:
    return load(x, site.index, ge_zero(site.index[-2] - site.index[-1] + diagonal))


@lowers(aten.triu)
def _upper_triangle(site: Site, x: View, diagonal: Index | int = 0) -> Value:
    return load(x, site.index, ge_zero(site.index[-1] - site.index[-2] - diagonal))
