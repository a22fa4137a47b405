"""Rewrites the list operations of optimizers as one operation for each tensor, which the `fuse` pass merges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten

_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp expm1 floor frac lerp lgamma log
    log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
_OF_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}
# These take their scalars in a CPU tensor.
_LEFT_TO_ATEN = (aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor)


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    for name, function in _OF_ONE_TENSOR.items():
        packet = getattr(aten, f"_foreach_{name}", None)  # Each release of torch adds some.
        if packet is None:
            continue
        for overload in packet.overloads():
            if not overload.endswith("out") and (op := getattr(packet, overload)) not in _LEFT_TO_ATEN:
                table[op] = partial(_for_each, function)
    return table


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
