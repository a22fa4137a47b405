"""Run-time scalars. Eager's kernels take them by value; solder copies them to the device and loads them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from solder.frontend.editing import is_pointwise
from solder.frontend.scalars import finite_range, fits, may_overflow
from solder.frontend.sizes import is_size
from solder.ir.index import Index
from solder.ir.memory import Buffer, View
from solder.ir.node import map_leaves
from solder.ir.program import Call, Handle
from solder.lower.builder import Builder
from solder.lower.rule import Unsupported, aten
from solder.runtime import tensors

_FILLS = (aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor, aten.masked_fill)
# Eager casts these operands as C does. It checks the range of other scalars, at least on some devices.
_CASTING = """
    add sub rsub mul div true_divide floor_divide remainder fmod copysign arange
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__
"""
Moves = dict[tuple[View | Handle | Index, torch.dtype], Buffer]


def require_in_range(node: fx.Node, dtype: torch.dtype) -> None:
    """Leave the operation to ATen if eager might refuse one of its scalars."""
    examples: Any = fx.node.map_arg((node.args, node.kwargs), lambda source: source.meta.get("val"))
    args, kwargs = examples
    op: Any = node.target
    if op.__name__.partition(".")[0] in _CASTING.split():
        args = (None, None, *args[2:]) if op.overloadpacket is not aten.arange else ()
    if may_overflow(op, args, kwargs, dtype):
        raise Unsupported
    # This one takes the number out of a tensor.
    if op is aten.masked_fill.Tensor and not all(fits(end, dtype) for end in finite_range(args[2].dtype)):
        raise Unsupported


def _carrier(node: fx.Node) -> torch.dtype:
    """The dtype that takes an integer which may need more than 63 bits to an operation that would cast it."""
    op: Any = node.target
    if (
        op.__name__.partition(".")[0] not in ("add", "sub", "rsub", "mul", "div")
        or "alpha" in node.kwargs
        or len(node.args) > 2
    ):
        raise Unsupported
    return torch.float64 if node.meta["val"].is_floating_point() else torch.int64


class Scalars:
    def __init__(self, builder: Builder, device: torch.device) -> None:
        self._builder, self._device = builder, device
        self._moved: Moves = {}
        self.is_number: dict[View, bool] = {}
        """For each scalar on the device, whether it stands for a Python number rather than a CPU tensor."""

    def to_device(self, node: fx.Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Moves, Any, Any]:
        """The arguments with scalars on the device in place of the host's, and the copies to `commit` for that."""
        op: Any = node.target
        takes_numbers = is_pointwise(node) or getattr(op, "overloadpacket", None) in _FILLS
        moves: Moves = {}
        sizes, examples = self._builder.sizes, (source.meta.get("val") for source in node.all_input_nodes)
        wide = {sizes.translate(one) for one in examples if is_size(one) and not sizes.fits(one)}

        def on_device(leaf: Any) -> Any:
            if isinstance(leaf, Handle) and takes_numbers and leaf in self._builder.numbers:
                dtype = self._builder.numbers[leaf]
            elif isinstance(leaf, Index) and leaf in wide:
                dtype = _carrier(node)
            elif isinstance(leaf, View) and not leaf.rank and leaf.buffer.device.type == "cpu" != self._device.type:
                dtype = leaf.dtype
            else:
                return leaf
            if (key := (leaf, dtype)) not in self._moved and key not in moves:
                moves[key] = Buffer(self._builder.name(), dtype, self._device, (), (), None)
                self.is_number[moves[key].whole] = not isinstance(leaf, View)
            return (self._moved.get(key) or moves[key]).whole

        return moves, map_leaves(on_device, args), {key: map_leaves(on_device, item) for key, item in kwargs.items()}

    def commit(self, moves: Moves) -> None:
        for (source, _), scalar in moves.items():
            function = tensors.integer if isinstance(source, Index) else tensors.scalar
            self._builder.steps.append(Call(function, (source, scalar.dtype, self._device), result=scalar))
        self._moved |= moves
