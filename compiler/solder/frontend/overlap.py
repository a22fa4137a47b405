"""Keeps in-place updates right when inputs come to overlap.

A graph is traced for the way its inputs overlap on the first call, and torch does not recompile when that changes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from solder.frontend.torch_private import storage_identity

_PLAIN = (Tensor, torch.nn.Parameter)


def guard_overlap(
    compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any], mutated: Sequence[int]
) -> Callable[..., Any]:
    """Calls `eager` whenever a mutated input overlaps another in some other way than it does in `inputs`."""
    places = [place for place, item in enumerate(inputs) if type(item) in _PLAIN and item.layout == torch.strided]
    if len(places) < 2 or not (changed := set(mutated) & set(places)):
        return compiled
    traced = _overlaps(inputs, places, changed)

    def call(*args: Any) -> Any:
        apart = len({storage_identity(args[place]) for place in places}) == len(places)
        return (compiled if traced == ([] if apart else _overlaps(args, places, changed)) else eager)(*args)

    return call


def _overlaps(args: Sequence[Any], places: Sequence[int], mutated: set[int]) -> list[object]:
    """Each pair whose spans of memory meet, with all that decides which elements they share."""
    spans = sorted((storage_identity(args[at]), *_span(args[at]), at) for at in places if args[at].numel())
    found: list[Any] = []
    for number, (storage, start, end, one) in enumerate(spans):
        for later in range(number + 1, len(spans)):
            other_storage, other_start, _, other = spans[later]
            if other_storage != storage or other_start >= end:
                break
            if one in mutated or other in mutated:
                layouts = [(args[at].shape, args[at].stride()) for at in (one, other)]
                found.append((one, other, start, other_start, layouts))
    return sorted(found)


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + (last + 1) * tensor.element_size()
