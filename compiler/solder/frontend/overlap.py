"""Keeps in-place updates right when inputs come to overlap.

A graph is traced for the way its inputs overlap on the first call, and torch does not recompile when that changes.
"""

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
    positions = [position for position, item in enumerate(inputs) if list(_parts(item))]
    if len(positions) < 2 or not (changed := set(mutated) & set(positions)):
        return compiled
    traced = _overlaps(inputs, positions, changed)
    plain = not any(hasattr(inputs[position], "__tensor_flatten__") for position in positions)

    def call(*args: Any) -> Any:
        apart = plain and len({storage_identity(args[position]) for position in positions}) == len(positions)
        overlaps = [] if apart else _overlaps(args, positions, changed)
        return compiled(*args) if overlaps == traced else eager(*args)

    return call


def _parts(item: Any) -> Iterator[Tensor]:
    """The tensors that hold an input's memory."""
    if hasattr(item, "__tensor_flatten__"):
        for name in item.__tensor_flatten__()[0]:
            yield from _parts(getattr(item, name))
    elif isinstance(item, Tensor) and item.layout == torch.strided:
        yield item


def _overlaps(args: Sequence[Any], positions: Sequence[int], mutated: set[int]) -> list[object]:
    """All the inputs of each storage in which a mutated one overlaps another, as torch rebuilds those from one base."""
    storages: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
    for position in positions:
        for part in _parts(args[position]):
            storages[storage_identity(part)].append((position, part))
    return [
        [(position, part.storage_offset(), part.shape, part.stride()) for position, part in sharers]
        for sharers in storages.values()
        if len(sharers) > 1 and _mutated_overlaps(sharers, mutated)
    ]


def _mutated_overlaps(sharers: Sequence[tuple[int, Tensor]], mutated: set[int]) -> bool:
    reach = mutated_reach = 0
    for start, end, position in sorted((*_span(part), position) for position, part in sharers if part.numel()):
        if start < (reach if position in mutated else mutated_reach):
            return True
        reach = max(reach, end)
        if position in mutated:
            mutated_reach = max(mutated_reach, end)
    return False


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + (last + 1) * tensor.element_size()
