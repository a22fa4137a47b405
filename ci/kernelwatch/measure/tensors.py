"""Copies of a call's arguments that keep their layout and aliasing but lie somewhere new."""

import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

Arguments = tuple[Any, ...]


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in a value, which may nest lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def whole_storage(tensor: Tensor, dtype: torch.dtype = torch.uint8) -> Tensor:
    """All the memory behind a tensor, also what its view leaves out, as a flat tensor."""
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def copy_arguments(arguments: Arguments, before_allocating: Callable[[], None] = lambda: None) -> Arguments:
    storages: dict[int, torch.UntypedStorage] = {}

    def copy(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(copy(item) for item in value)
        if isinstance(value, dict):
            return {key: copy(item) for key, item in value.items()}
        if not isinstance(value, Tensor):
            return value
        address = value.untyped_storage().data_ptr()
        if address not in storages:
            before_allocating()
            storages[address] = whole_storage(value).clone().untyped_storage()
        view = value.new_empty(0).set_(storages[address], value.storage_offset(), value.shape, value.stride())
        return view.requires_grad_(value.requires_grad)

    return tuple(copy(arguments))


class RandomPlacement:
    """Holds padding of random sizes between allocations, so that each process has tensors at addresses of its own.

    Placement moves a small kernel by percents. Fixed, it would bias every replicate alike and pass for a real change.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._padding: list[Tensor] = []
        # Neither a seed in the suite nor a fork may make two processes draw alike.
        self._random = random.SystemRandom()

    def shift(self) -> None:
        # The CUDA allocator keeps blocks of up to 1 MiB in a pool of their own, so both pools get some.
        for size in (self._random.randrange(1, 1 << 19), self._random.randrange(1 << 20, 1 << 22)):
            self._padding.append(torch.empty(size, dtype=torch.uint8, device=self._device))

    def copy(self, arguments: Arguments) -> Arguments:
        return copy_arguments(arguments, self.shift)
