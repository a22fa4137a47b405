"""Keeps in-place updates right when inputs come to overlap.

A graph is traced for the way its inputs overlap on the first call, and torch does not recompile when that changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from solder.frontend.torch_private import storage_identity


def guard_overlap(
    compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any], mutated: Sequence[int]
) -> Callable[..., Any]:
    """Calls `eager` whenever a mutated input overlaps another in some other way than it does in `inputs`."""
    places = [place for place, item in enumerate(inputs) if list(_parts(item))]
    if len(places) < 2 or not (changed := set(mutated) & set(places)):
        return compiled
    traced = _overlaps(inputs, places, changed)
    plain = not any(hasattr(inputs[place], "__tensor_flatten__") for place in places)

    def call(*args: Any) -> Any:
        apart = plain and len({storage_identity(args[place]) for place in places}) == len(places)
        return (compiled if traced == ([] if apart else _overlaps(args, places, changed)) else eager)(*args)

    return call


def _parts(item: Any) -> Iterator[Tensor]:
    """The tensors that hold an input's memory."""
    if hasattr(item, "__tensor_flatten__"):
        for name in item.__tensor_flatten__()[0]:
            yield from _parts(getattr(item, name))
    elif isinstance(item, Tensor) and item.layout == torch.strided:
        yield item


def _overlaps(args: Sequence[Any], places: Sequence[int], mutated: set[int]) -> list[object]:
    """All the inputs of each storage in which a mutated one meets another, as torch rebuilds those from one base."""
    storages: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
    for place in places:
        for part in _parts(args[place]):
            storages[storage_identity(part)].append((place, part))
    return [
        [(place, part.storage_offset(), part.shape, part.stride()) for place, part in sharers]
        for sharers in storages.values()
        if len(sharers) > 1 and _meet(sharers, mutated)
    ]


def _meet(sharers: Sequence[tuple[int, Tensor]], mutated: set[int]) -> bool:
    reach = mutated_reach = 0
    for start, end, place in sorted((*_span(part), place) for place, part in sharers if part.numel()):
        if start < (reach if place in mutated else mutated_reach):
            return True
        reach, mutated_reach = max(reach, end), max(mutated_reach, end * (place in mutated))
    return False


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + (last + 1) * tensor.element_size()
