"""Run-time scalars. Eager's kernels take them by value; solder copies them to the device and loads them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from solder.ir.memory import Buffer, View
from solder.ir.node import map_leaves
from solder.ir.program import Call, Handle
from solder.lower.builder import Builder
from solder.lower.rule import aten
from solder.runtime import tensors

_FILLS = (aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor, aten.masked_fill)
Moves = dict[View | Handle, Buffer]


class Scalars:
    def __init__(self, builder: Builder, device: torch.device) -> None:
        self._builder, self._device = builder, device
        self._moved: Moves = {}
        self.is_number: dict[View, bool] = {}
        """For each scalar on the device, whether it stands for a Python number rather than a CPU tensor."""

    def to_device(self, node: fx.Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Moves, Any, Any]:
        """The arguments with scalars on the device in place of the host's, and the copies to `commit` for that."""
        op: Any = node.target
        takes_numbers = torch.Tag.pointwise in getattr(op, "tags", ()) or getattr(op, "overloadpacket", None) in _FILLS
        moves: Moves = {}

        def on_device(leaf: Any) -> Any:
            if isinstance(leaf, Handle) and takes_numbers and leaf in self._builder.numbers:
                dtype = self._builder.numbers[leaf]
            elif isinstance(leaf, View) and not leaf.rank and leaf.buffer.device.type == "cpu" != self._device.type:
                dtype = leaf.dtype
            else:
                return leaf
            if leaf not in self._moved and leaf not in moves:
                moves[leaf] = Buffer(self._builder.name(), dtype, self._device, (), (), None)
                self.is_number[moves[leaf].whole] = isinstance(leaf, Handle)
            return (self._moved.get(leaf) or moves[leaf]).whole

        return moves, map_leaves(on_device, args), {key: map_leaves(on_device, item) for key, item in kwargs.items()}

    def commit(self, moves: Moves) -> None:
        for source, scalar in moves.items():
            self._builder.steps.append(Call(tensors.scalar, (source, scalar.dtype, self._device), result=scalar))
        self._moved |= moves
