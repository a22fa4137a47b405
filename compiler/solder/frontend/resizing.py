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
    # Eager keeps the channels last. Tracing loses that on a GPU with few channels, and for volumes in 2.11.
    has_channels_last = memory_order(x) == [0, *range(2, x.dim()), 1]
    if x.dim() in ((4, 5) if x.is_cuda else (5,)) and mode != "area" and has_channels_last and x.shape[1] > 1:
        result = result.contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)
    if mode == "area" or antialias:
        return result
    given = None if recompute_scale_factor or align_corners else scale_factor
    factors: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * (x.dim() - 2)
    is_static = all(isinstance(one, int) and one > 1 for one in (*x.shape[2:], *result.shape[2:]))
    is_plain = x.is_floating_point() and all(isinstance(one, int | float | None) for one in factors)
    if mode == "bilinear" and is_static and is_plain and result.shape[2] > x.shape[2]:
        return _enlarged(x, result, factors, bool(align_corners))
    if mode.startswith("nearest") and result.requires_grad and is_static and is_plain:
        repeats = [resized // length for length, resized in zip(x.shape[2:], result.shape[2:], strict=True)]
        if all(map(_only_repeats, repeats, factors, x.shape[2:], result.shape[2:])):
            return _repeated(x, result, repeats)
    if any(map(_may_be_ignored, factors, x.shape[2:], result.shape[2:])):
        exact = _InAten.apply(x.to(result.dtype), list(result.shape), list(map(float, factors)), mode, False)
        return arranged(exact, memory_order(result))
    return result


def _only_repeats(times: int, factor: float | None, length: int, resized: int) -> bool:
    """Within these limits, ATen's product with the rounded reciprocal finds the same element as a division."""
    return factor in (None, times) and resized == times * length and times <= 8 and resized < 1 << 20


def _repeated(x: Tensor, result: Tensor, repeats: list[int]) -> Tensor:
    """In the shape, dtype and layout of `result`. The gradient is then a sum, and not a scatter."""
    order = memory_order(result)
    source = x.to(result.dtype).permute(order)
    pairs = [(size, [1, 1, *repeats][dim]) for dim, size in zip(order, source.shape, strict=True)]
    spread = source.reshape([n for size, _ in pairs for n in (size, 1)]).expand([n for pair in pairs for n in pair])
    copy = spread.clone(memory_format=torch.contiguous_format).view([size * times for size, times in pairs])
    return copy.permute([order.index(dim) for dim in range(x.dim())])


def _may_be_ignored(factor: float | None, length: int, resized: int) -> bool:
    """Whether the factor is a little over 1 or 2, by too little to add an element."""
    if factor is None:
        return False
    whole, fraction = divmod(float(factor), 1)
    return whole in (1, 2) and fraction > 0 and bool(resized == int(whole) * length)


@torch.library.custom_op("solder::interpolate", mutates_args=())
def _in_aten(x: Tensor, shape: Sequence[int], factors: Sequence[float], mode: str, is_backward: bool) -> Tensor:
    """The result, or the input's gradient from the result's. Tracing would replace the one, and fail on the other."""
    if not is_backward:
        result: Tensor = functional.interpolate(x, scale_factor=list(factors), mode=mode)
    else:
        kernel = "_upsample_nearest_exact" if mode == "nearest-exact" else f"upsample_{mode}"
        align_corners = [] if mode.startswith("nearest") else [False]
        result = getattr(aten, f"{kernel}{len(factors)}d_backward")(x, x.shape[2:], shape, *align_corners, *factors)
    return result.contiguous()


_in_aten.register_fake(lambda x, shape, *_: x.new_empty(shape))


class _InAten(torch.autograd.Function):
    """Unlike an operator's own rule for autograd, this also serves `torch.func`. Resizing is linear."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, shape: list[int], factors: list[float], mode: str, is_backward: bool) -> Any:
        return _in_aten(x, shape, factors, mode, is_backward)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, shape, factors, mode, is_backward = inputs
        ctx.same, ctx.reverse = (shape, factors, mode, is_backward), (list(x.shape), factors, mode, not is_backward)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _InAten.apply(gradient, *ctx.reverse), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        return _InAten.apply(tangent, *ctx.same)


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
