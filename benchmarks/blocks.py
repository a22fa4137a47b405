"""A transformer block and a ResNet block as functions of their weights, with inputs and operation counts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .inputs import on_cpu

Weights = dict[str, Tensor]
HEAD_WIDTH = 64


def _random(device: str, *shape: int, mean: float = 0, spread: float = 1) -> Tensor:
    values = torch.randn(shape, device=device) * spread + mean
    return values.to(torch.float32 if on_cpu(device) else torch.bfloat16)


def transformer_inputs(device: str) -> tuple[Tensor, Weights]:
    """On a GPU, a layer of BERT-large's size."""
    batch, length, width = (2, 32, 128) if on_cpu(device) else (16, 512, 1024)
    weights = {}
    for name in ("norm1", "norm2"):
        weights[f"{name}.weight"] = _random(device, width, mean=1, spread=0.1)
        weights[f"{name}.bias"] = _random(device, width, spread=0.1)
    for name, outputs, inputs in (("qkv", 3, 1), ("mix", 1, 1), ("up", 4, 1), ("down", 1, 4)):
        weights[f"{name}.weight"] = _random(device, outputs * width, inputs * width, spread=(inputs * width) ** -0.5)
        weights[f"{name}.bias"] = _random(device, outputs * width, spread=0.1)
    return _random(device, batch, length, width), weights


def transformer_block(x: Tensor, weights: Weights) -> Tensor:
    """An encoder layer that normalizes first."""
    batch, length, width = x.shape

    def linear(name: str, value: Tensor) -> Tensor:
        return F.linear(value, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, value: Tensor) -> Tensor:
        return F.layer_norm(value, (width,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    heads = linear("qkv", norm("norm1", x)).view(batch, length, 3, -1, HEAD_WIDTH)
    query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
    x = x + linear("mix", F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
    return x + linear("down", F.gelu(linear("up", norm("norm2", x))))


def transformer_flops(x: Tensor, weights: Weights) -> int:
    batch, length, width = x.shape
    matrices = sum(weight.numel() for weight in weights.values() if weight.ndim == 2)
    return 2 * batch * length * (matrices + 2 * length * width)


def resnet_inputs(device: str) -> tuple[Tensor, Weights, Weights]:
    """Images, weights and running statistics. On a GPU, a block of the second stage of ResNet-18."""
    batch, channels, side = (2, 16, 14) if on_cpu(device) else (128, 128, 28)
    weights, statistics = {}, {}
    for layer in ("first", "second"):
        filters = _random(device, channels, channels, 3, 3, spread=(9 * channels) ** -0.5)
        weights[f"{layer}.filters"] = filters.contiguous(memory_format=torch.channels_last)
        weights[f"{layer}.weight"] = _random(device, channels, mean=1, spread=0.1)
        weights[f"{layer}.bias"] = _random(device, channels, spread=0.1)
        statistics[f"{layer}.mean"] = _random(device, channels, spread=0.1)
        statistics[f"{layer}.variance"] = _random(device, channels, mean=1, spread=0.1)
    images = _random(device, batch, channels, side, side)
    return images.contiguous(memory_format=torch.channels_last), weights, statistics


def resnet_block(x: Tensor, weights: Weights, statistics: Weights, training: bool) -> Tensor:
    def layer(name: str, value: Tensor) -> Tensor:
        value = F.conv2d(value, weights[f"{name}.filters"], padding=1)
        mean, variance = statistics[f"{name}.mean"], statistics[f"{name}.variance"]
        return F.batch_norm(value, mean, variance, weights[f"{name}.weight"], weights[f"{name}.bias"], training)

    return (x + layer("second", layer("first", x).relu())).relu()


def resnet_flops(x: Tensor, weights: Weights, _statistics: Weights) -> int:
    pixels = x.numel() // x.shape[1]
    return 2 * pixels * sum(weight.numel() for weight in weights.values() if weight.ndim == 4)
