"""Long programs of tiny operations, whose cost lies in compiling and launching them."""

import torch
from torch import Tensor


def line(x: Tensor, decay: Tensor, operations: int) -> Tensor:
    total = x
    for _ in range(operations // 2):
        total = total * decay + x
    return total


def line_inputs(device: str) -> tuple[Tensor, Tensor]:
    """So slow a decay that the first step still shows in the result."""
    return torch.randn(4096, device=device), 1 - torch.rand(4096, device=device) / 1000


def braid(a: Tensor, b: Tensor, operations: int) -> tuple[Tensor, Tensor]:
    """Every value is used twice, so a compiler that loses track of sharing takes exponential time."""
    for _ in range(operations // 2):
        a, b = a + b, a * b
    return a, b


def braid_inputs(device: str) -> tuple[Tensor, Tensor]:
    """Near (-1, 0) the pair neither overflows nor dies out. Roundings grow there, hence float64."""
    a, b = (torch.rand(4096, dtype=torch.float64, device=device) / 1000 for _ in range(2))
    return a - 1, b


def balance(x: Tensor, steps: int) -> Tensor:
    """Normalizes columns and rows in turn. Each step needs all of the one before, and so a kernel of its own."""
    for step in range(steps):
        x = x * torch.rsqrt((x * x).mean(step % 2, keepdim=True))
    return x
