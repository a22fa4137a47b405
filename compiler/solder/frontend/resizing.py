"""Traces `interpolate` in solder's way: bilinear enlarging takes one step along the rows and one along the columns.

The arithmetic is that of torch's rule. But the first step's result can then be stored where that pays, as it is needed
for several rows, and the gradient takes two scatters of the full size in place of four.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from solder.frontend.editing import has_known_sizes, memory_order
from solder.frontend.rewrites import widened

aten = torch.ops.aten
_CHANNELS_LAST = [0, 2, 3, 1]


def replace_interpolate(module: fx.GraphModule) -> None:
    """The choices wait for tracing. Dynamo's examples show each tensor as later in-place operations leave it."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        node.target = _interpolate
        module.recompile()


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
    if x.dim() != 4 or not has_known_sizes(x) or hasattr(x, "__tensor_flatten__"):
        return result
    # On a GPU, tracing takes a result of few channels for contiguous. Eager keeps the channels last.
    if x.is_cuda and mode != "area" and memory_order(x) == _CHANNELS_LAST and x.shape[1] > 1:
        result = result.contiguous(memory_format=torch.channels_last)
    factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * 2
    is_static = all(isinstance(one, int) and one > 1 for one in (*x.shape[2:], *result.shape[2:]))
    is_plain = x.is_floating_point() and all(isinstance(one, int | float | None) for one in factors)
    if mode != "bilinear" or antialias or not (is_static and is_plain) or result.shape[2] <= x.shape[2]:
        return result
    order = memory_order(result)
    resized = widened(x).permute(order)
    for dim in (3, 2):
        step = _step(x, dim, result.shape[dim], None if recompute_scale_factor else factors[dim - 2], align_corners)
        resized = _along(resized, order.index(dim), result.shape[dim], step, bool(align_corners))
    return resized.contiguous().to(result.dtype).permute([order.index(dim) for dim in range(4)])


def _step(x: Tensor, dim: int, size: int, factor: float | None, aligned: bool | None) -> float:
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
