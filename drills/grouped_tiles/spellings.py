"""The grouped matmuls of a mixture of experts. `gated_32` has 32 experts, and M counts the rows of them all."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from drills.cost_model.problem import Call, Spelling, normal

_CHOSEN = 4


def _operands(device: str, rows: int, m: int, groups: int, k: int, *weights: int) -> tuple[Tensor, ...]:
    """Some experts are chosen three times as often as others."""
    generator = torch.Generator().manual_seed(0)
    experts = torch.multinomial(0.5 + torch.rand(groups, generator=generator), m, True, generator=generator)
    offsets = experts.bincount(minlength=groups).cumsum(0).to(device, torch.int32)
    return normal(device, torch.bfloat16, rows, k), normal(device, torch.bfloat16, groups, *weights), offsets


def _activated(product: Tensor) -> Tensor:
    gate, up = product.chunk(2, -1)
    return F.silu(gate) * up


def _gated(device: str, m: int, n: int, k: int, groups: int) -> Call:
    def function(x: Tensor, weights: Tensor, offsets: Tensor, tokens: Tensor) -> Tensor:
        return _activated(F.grouped_mm(torch.ops.aten._unsafe_index(x, [tokens]), weights.mT, offs=offsets))

    tokens = (torch.randperm(m) // _CHOSEN).to(device)
    return function, (*_operands(device, m // _CHOSEN, m, groups, k, n, k), tokens)


def _saved(device: str, m: int, n: int, k: int, groups: int) -> Call:
    """As in training, where the backward pass needs the gathered rows and the activation's input."""

    def function(x: Tensor, weights: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        product = F.grouped_mm(x, weights.mT, offs=offsets)
        return product, _activated(product)

    return function, _operands(device, m, m, groups, k, n, k)


def _down(device: str, m: int, n: int, k: int, groups: int) -> Call:
    return lambda x, weights, ends: F.grouped_mm(x, weights.mT, offs=ends), _operands(device, m, m, groups, k, n, k)


def _gradient(device: str, m: int, n: int, k: int, groups: int) -> Call:
    return lambda x, weights, ends: F.grouped_mm(x, weights, offs=ends), _operands(device, m, m, groups, k, k, n)


_KINDS: dict[str, Callable[..., Call]] = {"gated": _gated, "saved": _saved, "down": _down, "gradient": _gradient}


@cache
def __getattr__(name: str) -> Spelling:
    kind, _, groups = name.partition("_")
    if kind not in _KINDS:
        raise AttributeError(name)

    def spelling(device: str, m: int, n: int, k: int) -> Call:
        return _KINDS[kind](device, m, n, k, int(groups))

    spelling.__name__ = spelling.__qualname__ = name
    return spelling
