"""A program with its inputs, as plain data that can be saved and passed between processes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
# Past this, values are a mask's or a sentinel's, and their pattern matters.
_LARGEST_ORDINARY = 1e4


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool = False
    spread: tuple[float, ...] = ()
    """The mean, deviation, least and greatest of values that are drawn anew."""
    values: Tensor | None = None
    """The memory of one whose values cannot be drawn, such as indices."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Operand":
        layout = tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.requires_grad
        tensor = tensor.detach()
        if tensor.is_floating_point() and tensor.numel():
            deviation, mean = torch.std_mean(tensor.float(), correction=0)
            spread = tuple(torch.stack([mean, deviation, *tensor.float().aminmax()]).tolist())
            if all(abs(value) < _LARGEST_ORDINARY for value in spread):
                return cls(*layout, spread=spread)
        return cls(*layout, values=tensor.as_strided((cls(*layout).extent,), (1,)).to("cpu", copy=True))

    @property
    def extent(self) -> int:
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return 1 + sum(ends) if all(self.shape) else 0

    @property
    def nbytes(self) -> int:
        """Each element counts once, however often a stride of 0 repeats it."""
        return min(self.extent, torch.Size(self.shape).numel()) * self.dtype.itemsize

    def make(self, device: str) -> Tensor:
        if self.values is None:
            mean, deviation, least, greatest = self.spread
            memory = torch.randn(self.extent, device=device).mul_(deviation).add_(mean).clamp_(least, greatest)
        else:
            memory = self.values
        tensor = memory.to(device, self.dtype, copy=True).as_strided(self.shape, self.strides)
        return tensor.detach().requires_grad_(self.requires_grad)


@dataclass(frozen=True)
class Subgraph:
    """If an operand requires a gradient, the case is the forward pass with its backward pass."""

    name: str
    source: str
    """Defines the function `subgraph`."""
    operands: tuple[Operand, ...]
    moved: int
    """The bytes that any implementation must read or write."""
    count: int = 1
    """How often one step of its model runs it."""

    def function(self, device: str) -> Function:
        scope: dict[str, Any] = {"torch": torch, "operator": operator, "inf": float("inf"), "__name__": __name__}
        scope["device"] = torch.device(device)
        exec(self.source, scope)
        function: Function = scope["subgraph"]
        return function

    def inputs(self, device: str) -> Sequence[Tensor]:
        return [operand.make(device) for operand in self.operands]
