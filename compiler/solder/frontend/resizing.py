"""Traces `interpolate` in solder's way: bilinear enlarging takes one step along the rows and one along the columns.

The arithmetic is that of torch's rule. But the first step's result can then be stored where that pays, as it is needed
for several rows, and the gradient takes two scatters of the full size in place of four.

ATen copies a side whose length a scale factor leaves as it is, and repeats one that it happens to double, but only in
some modes, devices and passes. torch's rules know none of this, so such a call stays with ATen.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from solder.frontend.editing import arranged, has_known_sizes, memory_order
from solder.frontend.rewrites import widened

aten = torch.ops.aten
_CHANNELS_LAST = [0, 2, 3, 1]


def replace_interpolate(module: fx.GraphModule) -> None:
    """The choices wait for tracing. Dynamo's examples show each tensor as later in-place operations leave it."""
    for part in (part for part in module.modules() if isinstance(part, fx.GraphModule)):
        for node in part.graph.nodes:
            if node.target in (functional.interpolate, functional.upsample):
                node.target = _interpolate
                part.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    x = input
    result: Tensor = functional.interpolate(
        x, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    if not has_known_sizes(x) or hasattr(x, "__tensor_flatten__"):
        return result
    # On a GPU, tracing takes a result of few channels for contiguous. Eager keeps the channels last.
    if x.is_cuda and mode != "area" and memory_order(x) == _CHANNELS_LAST and x.shape[1] > 1:
        result = result.contiguous(memory_format=torch.channels_last)
    if mode == "area" or antialias:
        return result
    given = None if recompute_scale_factor or align_corners else scale_factor
    factors: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * (x.dim() - 2)
    is_static = all(isinstance(one, int) and one > 1 for one in (*x.shape[2:], *result.shape[2:]))
    is_plain = x.is_floating_point() and all(isinstance(one, int | float | None) for one in factors)
    if mode == "bilinear" and is_static and is_plain and result.shape[2] > x.shape[2]:
        return _enlarged(x, result, factors, bool(align_corners))
    is_transformed = torch.func.debug_unwrap(x, recurse=False) is not x  # Our operator has no rule for `grad` or `jvp`.
    if not is_transformed and any(map(_may_be_ignored, factors, x.shape[2:], result.shape[2:])):
        exact = _in_aten(x.to(result.dtype), result.shape, list(map(float, factors)), mode)
        return arranged(exact, memory_order(result))
    return result


def _may_be_ignored(factor: float | None, length: int, resized: int) -> bool:
    """Whether the factor is a little over 1 or 2, by too little to add an element."""
    if factor is None:
        return False
    whole, fraction = divmod(float(factor), 1)
    return whole in (1, 2) and fraction > 0 and bool(resized == int(whole) * length)


@torch.library.custom_op("solder::interpolate", mutates_args=())
def _in_aten(x: Tensor, shape: Sequence[int], factors: Sequence[float], mode: str) -> Tensor:
    result: Tensor = functional.interpolate(x, scale_factor=list(factors), mode=mode)
    return result.contiguous()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, _shape, ctx.factors, ctx.mode = inputs
    ctx.shape = x.shape


def _gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    kernel = "_upsample_nearest_exact" if ctx.mode == "nearest-exact" else f"upsample_{ctx.mode}"
    backward = getattr(aten, f"{kernel}{len(ctx.factors)}d_backward")
    align_corners = [] if ctx.mode.startswith("nearest") else [False]
    return backward(gradient, gradient.shape[2:], ctx.shape, *align_corners, *ctx.factors), None, None, None


_in_aten.register_fake(lambda x, shape, factors, mode: x.new_empty(shape))
_in_aten.register_autograd(_gradient, setup_context=_remember)


def _enlarged(x: Tensor, result: Tensor, factors: list[float | None], aligned: bool) -> Tensor:
    """In the shape, dtype and layout of `result`."""
    order = memory_order(result)
    resized = widened(x).permute(order)
    for dim in (3, 2):
        step = _step(x, dim, result.shape[dim], factors[dim - 2], aligned)
        resized = _along(resized, order.index(dim), result.shape[dim], step, aligned)
    return resized.contiguous().to(result.dtype).permute([order.index(dim) for dim in range(4)])


def _step(x: Tensor, dim: int, size: int, factor: float | None, aligned: bool) -> float:
    """The distance in the source between neighbours in the result."""
    if aligned:
        return (x.shape[dim] - 1) / (size - 1)
    is_copied = x.is_cpu and x.shape[dim] == size  # Whatever the factor.
    return 1 / factor if factor and not is_copied else x.shape[dim] / size


def _along(x: Tensor, dim: int, size: int, step: float, aligned: bool) -> Tensor:
    places = torch.arange(size, device=x.device).to(x.dtype)
    places = (step * places if aligned else step * (places + 0.5) - 0.5).clamp(min=0)
    below = places.long()
    above = (below + 1).clamp(max=x.shape[dim] - 1)
    weights = (places - below).clamp(0, 1).view([-1] + [1] * (x.dim() - 1 - dim))
    first, second = (aten._unsafe_index(x, [*[None] * dim, indices]) for indices in (below, above))
    result: Tensor = first + (second - first) * weights
    return result
