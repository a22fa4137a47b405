"""Matmuls with a prologue. Each spelling gives a function and its arguments, for a device and the sizes M, N and K."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.quantised_matmuls import codes
from drills.cost_model.problem import Call, normal

BF16, FP16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn


def scales(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    return ((torch.rand(shape, device=device) + 0.5) / 64).to(dtype)


def by_group(weight: Tensor, scale: Tensor) -> Tensor:
    return (weight.view(*scale.shape[:2], -1) * scale).flatten(1)


def int8(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, BF16, m, k), codes(device, torch.int8, n, k), scales(device, BF16, n)
    return lambda x, weight, scale: F.linear(x, weight.to(BF16)) * scale, arguments


def int8_kn(device: str, m: int, n: int, k: int) -> Call:
    weights = codes(device, torch.int8, k, n), scales(device, FP16, n), normal(device, FP16, n)
    arguments = normal(device, FP16, m, k), *weights
    return lambda x, weight, scale, bias: torch.addmm(bias, x, weight.to(FP16) * scale).relu(), arguments


def _int4(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    return F.linear(x, by_group(torch.stack([packed & 15, packed >> 4], -1).flatten(-2).to(x.dtype) - 8, scale))


def int4(device: str, m: int, n: int, k: int) -> Call:
    weights = codes(device, torch.uint8, n, k // 2), scales(device, BF16, n, k // 128, 1)
    return _int4, (normal(device, BF16, m, k), *weights)


def int4_g32(device: str, m: int, n: int, k: int) -> Call:
    _, (x, packed, _) = int4(device, m, n, k)
    return _int4, (x.half(), packed, scales(device, FP16, n, k // 32, 1))


def halves(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, packed: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        weight = torch.cat([packed & 15, packed >> 4], 1).to(BF16) - zero.repeat_interleave(128, 1)
        return F.linear(x, weight * scale.repeat_interleave(128, 1))

    groups = scales(device, BF16, n, k // 128), normal(device, BF16, n, k // 128)
    return function, (normal(device, BF16, m, k), codes(device, torch.uint8, n, k // 2), *groups)


def gptq(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, words: Tensor, zeros: Tensor, scale: Tensor) -> Tensor:
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
        weight = ((words[:, None] >> shifts[:, None]) & 15).to(torch.int8).reshape(len(scale), -1, n)
        zero = (((zeros[..., None] >> shifts) & 15).to(torch.int8) + 1).reshape(len(scale), 1, n)
        return x @ (scale[:, None] * (weight - zero)).flatten(0, 1)

    groups = codes(device, torch.int32, k // 128, n // 8), scales(device, FP16, k // 128, n)
    return function, (normal(device, FP16, m, k), codes(device, torch.int32, k // 8, n), *groups)


def awq(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, words: Tensor, zero: Tensor, scale: Tensor) -> Tensor:
        weight = ((words[..., None] >> torch.arange(0, 32, 4, device=x.device)) & 15).flatten(1).to(FP16)
        return x @ ((weight - zero.repeat_interleave(128, 0)) * scale.repeat_interleave(128, 0))

    groups = normal(device, FP16, k // 128, n), scales(device, FP16, k // 128, n)
    return function, (normal(device, FP16, m, k), codes(device, torch.int32, k, n // 8), *groups)


def words(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
        weight = torch.stack([(packed >> shift) & 15 for shift in range(0, 32, 4)], -1).flatten(1) - 8
        return F.linear(x, by_group(weight.to(BF16), scale))

    weights = codes(device, torch.int32, n, k // 8), scales(device, BF16, n, k // 128, 1)
    return function, (normal(device, BF16, m, k), *weights)


def nf4(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, packed: Tensor, table: Tensor, scale: Tensor) -> Tensor:
        entries = torch.stack([packed >> 4, packed & 15], -1).view(-1, 64).long()
        return F.linear(x, (table[entries] * scale).to(BF16).view(n, k))

    table, scale = normal(device, torch.float32, 16), scales(device, torch.float32, n * k // 64, 1)
    return function, (normal(device, BF16, m, k), codes(device, torch.uint8, n * k // 2, 1), table, scale)


def gguf(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
        return F.linear(x, ((torch.cat([packed & 15, packed >> 4], -1).to(torch.int8) - 8) * scale).flatten(1))

    weights = codes(device, torch.uint8, n, k // 32, 16), scales(device, FP16, n, k // 32, 1)
    return function, (normal(device, FP16, m, k), *weights)


def fp8(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, BF16, m, k), normal(device, FP8, n, k), scales(device, BF16, 1)
    return lambda x, weight, scale: F.linear(x, weight.to(BF16) * scale), arguments


def fp8_blocks(device: str, m: int, n: int, k: int) -> Call:
    def function(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        return F.linear(x, (weight.float() * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)).to(BF16))

    weights = normal(device, FP8, n, k), scales(device, torch.float32, n // 128, k // 128)
    return function, (normal(device, BF16, m, k), *weights)


def table256(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, BF16, m, k), codes(device, torch.uint8, n, k), normal(device, BF16, 256)
    return lambda x, entries, table: F.linear(x, table[entries.long()]), arguments


def autocast(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, BF16, m, k), normal(device, torch.float32, n, k)
    return lambda x, weight: F.linear(x, weight.to(BF16)), arguments


def silu_left(device: str, m: int, n: int, k: int) -> Call:
    return lambda x, weight: F.linear(F.silu(x), weight), (normal(device, BF16, m, k), normal(device, BF16, n, k))


def scale_left(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, BF16, m, k), normal(device, BF16, k), normal(device, BF16, k, n)
    return lambda x, scale, weight: (x * scale) @ weight, arguments
