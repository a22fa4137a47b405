"""Spells bilinear enlarging as one step along the rows and one along the columns.

The arithmetic is that of torch's rule. But the first step's result can then be stored where that pays, as it is needed
for several rows, and the gradient takes two scatters of the full size in place of four.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from solder.frontend.editing import memory_order
from solder.frontend.rewrites import widened

aten = torch.ops.aten


def separate_bilinear(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        call = inspect.signature(functional.interpolate).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        x, *settings = call.arguments.values()
        _size, factor, mode, aligned, recomputes, antialias = settings
        source, result = x.meta.get("example_value"), node.meta.get("example_value")
        is_static = _is_static(source) and _is_static(result) and node.all_input_nodes == [x]
        if mode != "bilinear" or antialias or not is_static or result.shape[2] <= source.shape[2]:
            continue
        factors = factor if isinstance(factor, list | tuple) else (factor, factor)
        steps = [
            _step(before, after, None if recomputes else one, aligned)
            for before, after, one in zip(source.shape[2:], result.shape[2:], factors, strict=True)
        ]
        arguments = tuple(result.shape[2:]), steps, bool(aligned), memory_order(result), result.dtype
        node.target, node.args, node.kwargs = _bilinear, (x, *arguments), {}
        module.recompile()


def _is_static(x: Any) -> bool:
    is_plain = isinstance(x, Tensor) and x.is_floating_point() and not hasattr(x, "__tensor_flatten__")
    return is_plain and all(isinstance(size, int) and size > 1 for size in x.shape[2:]) and x.dim() == 4


def _step(before: int, after: int, factor: float | None, aligned: bool) -> float:
    """The distance in the source between neighbours in the result."""
    if aligned:
        return (before - 1) / (after - 1)
    return 1 / factor if factor else before / after


def _bilinear(
    x: Tensor, sizes: tuple[int, int], steps: list[float], aligned: bool, order: list[int], dtype: torch.dtype
) -> Tensor:
    x = widened(x).permute(order)
    for dim in (3, 2):
        x = _along(x, order.index(dim), sizes[dim - 2], steps[dim - 2], aligned)
    return x.contiguous().to(dtype).permute([order.index(dim) for dim in range(4)])


def _along(x: Tensor, dim: int, size: int, step: float, aligned: bool) -> Tensor:
    places = torch.arange(size, device=x.device).to(x.dtype)
    places = (step * places if aligned else step * (places + 0.5) - 0.5).clamp(min=0)
    below = places.long()
    above = (below + 1).clamp(max=x.shape[dim] - 1)
    weights = (places - below).clamp(0, 1).view([-1] + [1] * (x.dim() - 1 - dim))
    first, second = (aten._unsafe_index(x, [*[None] * dim, indices]) for indices in (below, above))
    result: Tensor = first + (second - first) * weights
    return result
