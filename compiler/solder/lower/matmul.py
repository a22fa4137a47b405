"""Matrix products. Each is lowered both to a kernel and to ATen calls, for `solder.matmul` to choose between."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from solder.frontend.chunked_loss import ADD_PRODUCT
from solder.ir.dtypes import FP8, HALVES, arithmetic_type
from solder.ir.index import ONE, ZERO, Index, Var, nonnegative
from solder.ir.memory import View
from solder.ir.program import Call, Matmul, define
from solder.ir.values import Dot, Value, load
from solder.lower.indexing import require_fit
from solder.lower.rule import Site, Unsupported, aten, element, lowers

_FLOATS = (*HALVES, torch.float32)


def _product(
    site: Site,
    products: Sequence[tuple[View, View]],
    calls: Sequence[Call],
    finish: Callable[[Value], Value] = lambda total: total,
    bias: View | None = None,
    dtypes: Sequence[torch.dtype] = _FLOATS,
) -> None:
    if any(left.shape[-1] is ZERO or left.dtype not in dtypes or right.dtype not in dtypes for left, right in products):
        raise Unsupported
    if any(left.dtype != right.dtype and left.dtype not in FP8 for left, right in products):
        raise Unsupported  # Tracing lets this pass, and ATen has the message for it.
    site.steps.append(_either(site.name, site.out, products, calls, finish, bias))


def _either(
    name: str,
    out: View,
    products: Sequence[tuple[View, View]],
    calls: Sequence[Call],
    finish: Callable[[Value], Value],
    bias: View | None,
) -> Matmul:
    *batch, row, column = out.index
    k_axes = tuple(Var(left.shape[-1], f"k{number or ''}", True) for number, (left, _) in enumerate(products))
    operands = tuple(
        (load(left, [*batch, row, k_axis.index]), load(right, [*batch, k_axis.index, column]))
        for (left, right), k_axis in zip(products, k_axes, strict=True)
    )
    value = finish(Dot(arithmetic_type(products[0][0].dtype), operands, k_axes))
    # A template needs a row axis and a column axis even if their size is 1.
    axes = tuple(Var(size, f"i{dim}", False) for dim, size in enumerate(out.shape))
    kernel = replace(define(out, value, name, k_axes), axes=axes)
    return Matmul(name.lstrip("_"), tuple(products), bias, kernel, tuple(calls))


def plain_product(out: View, left: View, right: View) -> Matmul:
    name = "bmm" if out.rank == 3 else "mm"
    return _either(name, out, [(left, right)], [library_call(name, out, left, right)], lambda total: total, None)


def library_call(name: str, out: View, *arguments: Any, out_dtype: Sequence[torch.dtype] = (), **keywords: Any) -> Call:
    if out_dtype and out.buffer.device.type == "cpu":
        raise Unsupported  # Eager has this for CUDA alone, and says so.
    op = getattr(aten, name)
    overload = op.dtype_out if out_dtype else op.out
    kwargs = {**keywords, "out": out}
    return Call(overload, (*arguments, *out_dtype), kwargs, mutates=(out.buffer,), fallback=str(op.default))


@lowers(aten.mm.default, aten.bmm.default, aten.mm.dtype, aten.bmm.dtype)
def _matmul(site: Site, left: View, right: View, *out_dtype: torch.dtype) -> None:
    _product(site, [(left, right)], [library_call(site.name, site.out, left, right, out_dtype=out_dtype)])


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmm.dtype, aten.baddbmm.dtype)
def _matmul_with_bias(site: Site, bias: View, left: View, right: View, *out_dtype: torch.dtype, **scales: Any) -> None:
    ignored = scales.get("beta") == 0  # Then even a NaN in the bias does not count.
    require_fit(bias, (*left.shape[:-1], right.shape[-1]), broadcasts=True)
    if bias.dtype not in (left.dtype, *out_dtype):
        raise Unsupported  # Tracing lets this pass, and ATen has the message for it.
    if _may_be_zero(scales.get("alpha", 1)) or (_may_be_zero(scales.get("beta", 1)) and not ignored):
        raise Unsupported  # ATen then skips the term, where multiplying would keep its NaNs.

    def finish(total: Value) -> Value:
        total *= element(scales.get("alpha", 1), (), total.dtype)
        if ignored:
            return total
        return total + element(bias, site.index, total.dtype) * element(scales.get("beta", 1), (), total.dtype)

    # The call must read no more than the kernel does, so the output stands in for an ignored bias.
    addend = site.out if ignored else bias
    call = library_call(site.name, site.out, addend, left, right, out_dtype=out_dtype, **scales)
    _product(site, [(left, right)], [call], finish, None if ignored else bias)


@lowers(ADD_PRODUCT)
def _add_product(site: Site, total: View, left: View, right: View) -> None:
    if site.out is not total:
        site.define(site.out, site.read(total))
    out_dtype = [] if left.dtype == total.dtype else [total.dtype]
    site.steps.append(library_call("addmm", site.out, site.out, left, right, out_dtype=out_dtype))


def _may_be_zero(scale: Index | float) -> bool:
    return not nonnegative(scale - 1) if isinstance(scale, Index) else abs(scale) < torch.finfo(torch.float32).tiny


@lowers(aten._int_mm.default)
def _integer_matmul(site: Site, left: View, right: View) -> None:
    _product(site, [(left, right)], [library_call(site.name, site.out, left, right)], dtypes=[torch.int8])


@lowers(aten._scaled_mm.default)
def _scaled_matmul(site: Site, left: View, right: View, left_scale: View, right_scale: View, *rest: Any) -> None:
    bias, result_scale = (*rest, None, None)[:2]
    rows, columns = site.out.shape
    for scale, by_line in ((left_scale, (rows, ONE)), (right_scale, (ONE, columns))):
        if scale.dtype != torch.float32 or not (scale.numel is ONE or scale.shape == by_line):
            raise Unsupported
    if result_scale is not None or site.out.dtype not in _FLOATS:
        raise Unsupported

    def finish(total: Value) -> Value:
        total = total * load(left_scale, site.index) * load(right_scale, site.index)
        return total if bias is None else total + element(bias, site.index, total.dtype)

    call = library_call(site.name, site.out, left, right, left_scale, right_scale, *rest)
    _product(site, [(left, right)], [call], finish, dtypes=FP8)
