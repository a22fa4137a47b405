"""Matmuls whose weights are stored in fewer bits, and dequantised with ordinary operations."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .contenders import matmul_program
from .inputs import on_cpu

GROUP = 128
Weights = Callable[[str, int], tuple[Tensor, ...]]


def with_rows(weights: Weights) -> Callable[..., tuple[Tensor, ...]]:
    """Activations, and then a square layer's weights."""

    def make(device: str, rows: int = 8) -> tuple[Tensor, ...]:
        size = 256 if on_cpu(device) else 8192
        return torch.randn(rows, size, dtype=torch.bfloat16, device=device), *weights(device, size)

    return make


def codes(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype, device=device)


def scales(device: str, *shape: int) -> Tensor:
    return ((torch.rand(shape, device=device) + 0.5) / 64).bfloat16()


def square_flops(x: Tensor, *_: Tensor) -> int:
    return 2 * x.numel() * x.shape[-1]


def nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def by_channel(device: str, size: int) -> tuple[Tensor, ...]:
    return codes(device, torch.int8, size, size), scales(device, size)


@matmul_program(params={"rows": [8, 256]}, inputs=with_rows(by_channel), flops=square_flops)
def track_int8_weights(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    return F.linear(x, weight.to(x.dtype)) * scale


def by_group(device: str, size: int) -> tuple[Tensor, ...]:
    return codes(device, torch.uint8, size, size // 2), scales(device, size, size // GROUP, 1)


@matmul_program(inputs=with_rows(by_group), flops=square_flops)
def track_int4_weights(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    """Two neighbours along the sum share a byte."""
    weight = nibbles(packed).to(x.dtype) - 8
    return F.linear(x, (weight.unflatten(1, (-1, GROUP)) * scale).flatten(1))


def in_words(device: str, size: int) -> tuple[Tensor, ...]:
    zeros = codes(device, torch.int32, size // GROUP, size // 8)
    return codes(device, torch.int32, size // 8, size), zeros, scales(device, size // GROUP, 1, size)


@matmul_program(inputs=with_rows(in_words), flops=square_flops)
def track_gptq_weights(x: Tensor, words: Tensor, zeros: Tensor, scale: Tensor) -> Tensor:
    """Eight codes in each int32. The zero points are packed the other way."""
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
    weight = ((words[:, None] >> shifts[:, None]) & 15).view(len(scale), GROUP, -1)
    zero = ((zeros[..., None] >> shifts) & 15).view(len(scale), 1, -1)
    return x @ ((weight - zero) * scale).flatten(0, 1)


def with_table(device: str, size: int) -> tuple[Tensor, ...]:
    return *by_group(device, size), torch.randn(16, device=device)


@matmul_program(inputs=with_rows(with_table), flops=square_flops)
def track_table_weights(x: Tensor, packed: Tensor, scale: Tensor, table: Tensor) -> Tensor:
    """Each code picks one of sixteen numbers, as in NF4."""
    weight = table[nibbles(packed).long()].unflatten(1, (-1, GROUP)) * scale
    return F.linear(x, weight.flatten(1).to(x.dtype))


def in_fp8(device: str, size: int) -> tuple[Tensor, ...]:
    return torch.randn(size, size, device=device).to(torch.float8_e4m3fn), scales(device, size, 1)


@matmul_program(inputs=with_rows(in_fp8), flops=square_flops)
def track_fp8_weights(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    return F.silu(F.linear(x, weight.to(x.dtype) * scale))
