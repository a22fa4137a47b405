"""Attention: written out as two matmuls and a softmax, and through `flex_attention`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .contenders import program
from .inputs import Inputs, normal, on_cpu

# Eager rounds the scores several times, and the fused form does not.
ROUNDED_SCORES = {torch.bfloat16: 3e-2}
WINDOW = 512


def heads(batch: int, length: int, size: int) -> Inputs:
    """Queries, keys and values with 16 heads."""
    return normal(gpu=[(batch, 16, length, size)] * 3, cpu=[(1, 2, length // 16, size)] * 3)


def trainable(inputs: Inputs) -> Inputs:
    return lambda device: tuple(tensor.requires_grad_() for tensor in inputs(device))


def products(query: Tensor, key: Tensor, *_: Any) -> int:
    return 4 * query.numel() * key.shape[-2]


def scores(query: Tensor, key: Tensor) -> Tensor:
    return query @ key.mT / math.sqrt(query.shape[-1])


@program(inputs=heads(4, 2048, 64), flops=products, tolerance=ROUNDED_SCORES)
def track_plain(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return scores(query, key).softmax(-1) @ value


@program(inputs=heads(4, 2048, 64), flops=products, tolerance=ROUNDED_SCORES)
def track_soft_cap(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (30 * torch.tanh(scores(query, key) / 30)).softmax(-1) @ value


@program(
    inputs=trainable(heads(2, 2048, 128)),
    passes=("forward", "backward", "both"),
    flops={"forward": lambda *x: products(*x) // 2, "backward": products},
    tolerance=ROUNDED_SCORES,
)
def track_causal_alibi(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    places = torch.arange(query.shape[-2], device=query.device)
    back = places[:, None] - places
    slopes = torch.exp2(torch.arange(1, query.shape[1] + 1, device=query.device) * -0.5)
    biased = scores(query, key) - (slopes[:, None, None] * back).to(query.dtype)
    return (biased.masked_fill(back < 0, -math.inf).softmax(-1) @ value).float().square().sum()


@program(
    inputs=normal(
        gpu=[(8, 32, 1, 128), (8, 8, 4096, 128), (8, 8, 4096, 128)],
        cpu=[(1, 8, 1, 128), (1, 2, 256, 128), (1, 2, 256, 128)],
    ),
    flops=products,
    tolerance=ROUNDED_SCORES,
)
def track_grouped_decoding(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    return scores(query, key).softmax(-1) @ value


def window_inputs(device: str) -> tuple[Any, ...]:
    query, key, value = heads(1, 4096, 64)(device)
    length, width = query.shape[-2], WINDOW // 16 if on_cpu(device) else WINDOW

    def is_near(batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return (row >= column) & (row - column < width)

    return query, key, value, create_block_mask(is_near, None, None, length, length, device)


@program(inputs=window_inputs, flops=lambda query, *_: 4 * query.numel() * WINDOW)
def track_flex_window(query: Tensor, key: Tensor, value: Tensor, mask: BlockMask) -> Tensor:
    return flex_attention(query, key, value, block_mask=mask)
