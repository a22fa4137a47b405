"""Reductions, and the normalisations that are made of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from solder.ir.dtypes import arithmetic_type
from solder.ir.index import ONE, Index, nonnegative, product, ravel, variable
from solder.ir.memory import View
from solder.ir.program import axes_of
from solder.ir.values import Value, apply, const, index_value, load, where
from solder.lower.pointwise import absolute, exp, is_nan
from solder.lower.rule import Site, Unsupported, aten, lowers

Dims = int | Sequence[int] | None
_MAX_UNROLLED_TERMS = 8


class Rows:
    """A tensor seen as rows that each reduce to one element."""

    def __init__(self, site: Site, x: View, dims: Dims) -> None:
        listed = [dims] if isinstance(dims, int) else dims or range(x.rank)  # An empty list means every dimension.
        self.site, self.x = site, x
        self.dims = sorted({dim % x.rank for dim in listed}) if x.rank else []
        self.shape = tuple(ONE if dim in self.dims else size for dim, size in enumerate(x.shape))
        self.index = tuple(
            variable(f"r{dim}", x.shape[dim], is_reduced=True) if dim in self.dims else i
            for dim, i in enumerate(x.index)
        )
        self.length = product(x.shape[dim] for dim in self.dims)

    def element(self, dtype: torch.dtype | None = None) -> Value:
        return load(self.x, self.index).to(dtype or self.x.dtype).widened()

    def reduce(self, op: str, body: Value) -> Value:
        """Each row's result. It is a load, and so can be used at any element of the row."""
        over = axes_of(tuple(self.index[dim] for dim in self.x.memory_order if dim in self.dims))
        result = self.site.reduce(op, body, over, self.shape, self.x.memory_order, _MAX_UNROLLED_TERMS)
        return load(result, result.index)

    def require_elements(self) -> None:
        """An empty row has no extremum, and ATen raises the right error."""
        if not all(nonnegative(self.x.shape[dim] - 1) for dim in self.dims):
            raise Unsupported

    def mean(self, body: Value) -> Value:
        return self.reduce("add", body) / index_value(self.length, body.dtype)

    def moments(self, correction: Index | float = 0) -> tuple[Value, Value]:
        """Mean and variance. Two reductions, as E[x²] - E[x]² cancels when the mean dwarfs the spread."""
        x = self.element()
        mean = self.mean(x)
        lost = index_value(correction, x.dtype) if isinstance(correction, Index) else const(correction, x.dtype)
        count = index_value(self.length, x.dtype)
        degrees_of_freedom = count if correction == 0 else apply("maximum", count - lost, 0)
        return mean, self.reduce("add", (x - mean) * (x - mean)) / degrees_of_freedom

    def finish(self, *values: Value) -> None:
        """Define the site's last results from one value a row, whether or not they keep the reduced dimensions."""
        for result, value in zip(self.site.results[-len(values) :], values, strict=True):
            if result.rank < self.x.rank:
                for dim in self.dims:
                    result = result.unsqueeze(dim)
            self.site.define(result, value)


_REDUCERS = {"sum": "add", "prod": "mul", "amax": "maximum", "max": "maximum", "amin": "minimum", "min": "minimum"}


@lowers(aten.sum.default, aten.sum.dim_IntList, aten.prod.default, aten.prod.dim_int)
@lowers(aten.amax, aten.max.default, aten.amin, aten.min.default)
def _reduce(site: Site, x: View, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> None:
    rows = Rows(site, x, dim)
    if site.name not in ("sum", "prod"):
        rows.require_elements()
    rows.finish(rows.reduce(_REDUCERS[site.name], rows.element(site.out.dtype)))


@lowers(aten.any.default, aten.any.dim, aten.any.dims, aten.all.default, aten.all.dim, aten.all.dims)
def _any_or_all(site: Site, x: View, dim: Dims = None, keepdim: bool = False) -> Value | None:
    if dim == []:
        return load(x, site.index).to(torch.bool)
    rows = Rows(site, x, dim)
    rows.finish(rows.reduce("maximum" if site.name == "any" else "minimum", rows.element(torch.bool)) > 0)
    return None


@lowers(aten.mean.default, aten.mean.dim)
def _mean(site: Site, x: View, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> None:
    rows = Rows(site, x, dim)
    rows.finish(rows.mean(rows.element(arithmetic_type(site.out.dtype))))


@lowers(aten.var.correction, aten.std.correction, aten.var_mean.correction, aten.std_mean.correction)
def _variance(site: Site, x: View, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> None:
    rows = Rows(site, x, dim)
    mean, variance = rows.moments(1 if correction is None else correction)
    spread = apply("sqrt", variance) if site.name.startswith("std") else variance
    rows.finish(*(spread, mean)[: len(site.results)])


@lowers(aten.argmax, aten.argmin, aten.max.dim, aten.min.dim)
def _extremum_and_position(site: Site, x: View, dim: Dims = None, keepdim: bool = False) -> None:
    """Find the extremum, then the first position that holds it. If there is a NaN, that is the extremum."""
    rows = Rows(site, x, dim)
    rows.require_elements()
    element = rows.element()
    best = rows.reduce("maximum" if site.name.endswith("max") else "minimum", element)
    position = ravel([rows.index[d] for d in rows.dims], [x.shape[d] for d in rows.dims])
    candidate = where(element.eq(best) | is_nan(element), index_value(position), index_value(rows.length - 1))
    rows.finish(*(best, rows.reduce("minimum", candidate))[-len(site.results) :])


@lowers(aten.linalg_vector_norm)
def _norm(site: Site, x: View, ord: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> None:
    if isinstance(ord, Index):
        raise Unsupported
    rows = Rows(site, x, dim)
    if ord < 0 or math.isinf(ord):
        rows.require_elements()
    element = rows.element(arithmetic_type(site.out.dtype))
    if math.isinf(ord):
        rows.finish(rows.reduce("maximum" if ord > 0 else "minimum", absolute(element)))
    elif ord in (0, 1):
        rows.finish(rows.reduce("add", absolute(element) if ord else element.ne(0).to(element.dtype)))
    elif ord == 2:
        rows.finish(apply("sqrt", rows.reduce("add", element * element)))
    else:
        rows.finish(apply("pow", rows.reduce("add", apply("pow", absolute(element), ord)), 1 / ord))


@lowers(aten._softmax)
def _softmax(site: Site, x: View, dim: int, half_to_float: bool) -> Value:
    rows = Rows(site, x, dim)
    row_max = rows.reduce("maximum", rows.element())
    total = rows.reduce("add", exp(site, rows.element() - row_max))
    return exp(site, load(x, site.index).widened() - row_max) * (1 / total)


@lowers(aten.native_layer_norm)
def _layer_norm(site: Site, x: View, shape: list[Any], weight: View | None, bias: View | None, eps: float) -> None:
    rows = Rows(site, x, range(x.rank - len(shape), x.rank))
    if rows.length.static == 0:
        raise Unsupported
    mean, variance = rows.moments()
    scale = apply("rsqrt", variance + eps)
    value = (load(x, site.index).widened() - mean) * scale
    if weight is not None:
        value *= load(weight, site.index).to(value.dtype)
    if bias is not None:
        value += load(bias, site.index).to(value.dtype)
    site.define(site.out, value)
    rows.finish(mean, scale)
