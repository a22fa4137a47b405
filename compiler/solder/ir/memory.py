"""Buffers, and views of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from solder.ir.index import ONE, ZERO, Index, Shape, as_index, nonnegative, product, recombine, total, variable
from solder.ir.node import Node, map_leaves


class Buffer(Node):
    """One storage. Its layout is that of the tensor which holds it at run time."""

    name: str
    dtype: torch.dtype
    device: torch.device
    shape: Shape
    strides: Shape
    base: Buffer | None
    """The buffer whose memory this one may share, because a library call returned it as an alias."""

    @cached_property
    def size(self) -> Index:
        """The elements from the first address to the last."""
        if ZERO in self.shape:
            return ZERO
        return total((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)) + 1

    @property
    def bytes(self) -> int:
        return self.size.hint * self.dtype.itemsize

    @property
    def root(self) -> Buffer:
        return self.base.root if self.base else self

    @property
    def whole(self) -> View:
        return View(self, self.shape, self.strides, ZERO)

    @property
    def flat(self) -> View:
        return View(self, (self.size,), (ONE,), ZERO)


class View(Node):
    """A buffer and a layout. There is no other way to name memory, so a view cannot lose its buffer or dtype."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Index

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def numel(self) -> Index:
        return product(self.shape)

    @cached_property
    def index(self) -> Shape:
        return coordinates(self.shape)

    @cached_property
    def memory_order(self) -> tuple[int, ...]:
        """The dimensions, from the largest stride to the smallest."""
        return tuple(sorted(range(self.rank), key=lambda dim: -self.strides[dim].hint))

    @property
    def overlaps_itself(self) -> bool:
        """False only if each element provably has an address of its own."""
        reach = ZERO
        for dim in reversed(self.memory_order):
            if self.shape[dim] is not ONE and not nonnegative(self.strides[dim] - reach - 1):
                return self.numel is not ZERO
            reach += (self.shape[dim] - 1) * self.strides[dim]
        return False

    @property
    def hinted(self) -> View:
        shape, strides = (tuple(as_index(index.hint) for index in sizes) for sizes in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def address(self, index: Sequence[Index]) -> Index:
        return recombine(total(i * stride for i, stride in zip(index, self.strides, strict=True)) + self.offset)

    def locate(self, address: Index) -> Shape:
        """The coordinates of the element at an address: the inverse of `address`."""
        found = [ZERO] * self.rank
        rest = address - self.offset
        for dim in self.memory_order:
            if self.shape[dim] is not ONE:
                found[dim] = rest // self.strides[dim]
                rest %= self.strides[dim]
        return tuple(found)

    def narrow(self, dim: int, start: Index, length: Index, step: Index = ONE) -> View:
        shape = replaced(self.shape, dim, length)
        strides = replaced(self.strides, dim, self.strides[dim] * step)
        return View(self.buffer, shape, strides, self.offset + start * self.strides[dim])

    def unsqueeze(self, dim: int) -> View:
        shape = (*self.shape[:dim], ONE, *self.shape[dim:])
        strides = (*self.strides[:dim], ONE, *self.strides[dim:])
        return View(self.buffer, shape, strides, self.offset)

    def squeeze(self, dim: int) -> View:
        shape = self.shape[:dim] + self.shape[dim + 1 :]
        strides = self.strides[:dim] + self.strides[dim + 1 :]
        return View(self.buffer, shape, strides, self.offset)


def coordinates(shape: Sequence[Index]) -> Shape:
    """One variable a dimension. Equal shapes get the same variables, so pointwise chains need no renaming."""
    return tuple(variable(f"i{dim}", size) for dim, size in enumerate(shape))


def replaced(items: Sequence[Index], dim: int, item: Index) -> Shape:
    return (*items[:dim], item, *items[dim + 1 :])


def replace_buffers_in_views(argument: Any, replacements: Mapping[Buffer, Buffer]) -> Any:
    def move(leaf: Any) -> Any:
        return leaf.replace(buffer=replacements.get(leaf.buffer, leaf.buffer)) if isinstance(leaf, View) else leaf

    return map_leaves(move, argument)


def dense_buffer(name: str, dtype: torch.dtype, device: torch.device, shape: Shape, order: Sequence[int]) -> Buffer:
    """A buffer without gaps, whose dimensions lie in memory in the given order, outermost first."""
    strides = {dim: product(shape[later] for later in order[place + 1 :]) for place, dim in enumerate(order)}
    return Buffer(name, dtype, device, shape, tuple(strides[dim] for dim in range(len(shape))), None)
