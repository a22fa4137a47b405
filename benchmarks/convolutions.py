"""Convolutions with the work around them: in the library, as matmuls, and as kernels of solder's own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .contenders import program
from .inputs import Inputs, Shapes, normal
from .models import MANY_ROUNDINGS, by_pass, mean_square, training_program


def tensors(*, gpu: Shapes, cpu: Shapes, channels_last: bool = False, trained: bool = False) -> Inputs:
    """The first is the activations and the second the filters, which are scaled to keep their variance."""
    plain = normal(gpu=gpu, cpu=cpu, cpu_dtype=torch.float32)

    def make(device: str) -> tuple[Tensor, ...]:
        x, filters, *rest = plain(device)
        made = [x, filters * filters[0].numel() ** -0.5, *rest]
        if channels_last:
            made = [one.contiguous(memory_format=torch.channels_last) if one.ndim == 4 else one for one in made]
        return tuple(one.requires_grad_(trained) for one in made)

    return make


def flops(x: Tensor, filters: Tensor, *_rest: Tensor) -> int:
    """For a result with as many pixels as `x`."""
    return 2 * x.numel() // x.shape[1] * filters.numel()


@program(
    inputs=tensors(
        gpu=[(32, 128, 56, 56), (128, 128, 3, 3), (128, 1, 1), (128, 1, 1)],
        cpu=[(2, 32, 28, 28), (32, 32, 3, 3), (32, 1, 1), (32, 1, 1)],
    ),
    flops=flops,
)
def track_3x3_scale_relu(x: Tensor, filters: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """The caller's tensors have their channels first, and tensor cores need them last."""
    return (F.conv2d(x, filters, padding=1) * scale + shift).relu()


@program(
    inputs=tensors(
        gpu=[(64, 64, 56, 56), (256, 64, 1, 1), (64, 256, 56, 56)],
        cpu=[(2, 16, 28, 28), (64, 16, 1, 1), (2, 64, 28, 28)],
        channels_last=True,
    ),
    flops=flops,
)
def track_1x1_residual(x: Tensor, filters: Tensor, residual: Tensor) -> Tensor:
    return (F.conv2d(x, filters) + residual).relu()


@program(
    inputs=tensors(gpu=[(64, 336, 14, 14), (336, 24, 3, 3)], cpu=[(2, 48, 14, 14), (48, 24, 3, 3)], channels_last=True),
    flops=flops,
)
def track_groups_of_24(x: Tensor, filters: Tensor) -> Tensor:
    """As in RegNet."""
    return F.conv2d(x, filters, padding=1, groups=x.shape[1] // 24).relu()


@program(
    inputs=tensors(gpu=[(64, 3, 224, 224), (768, 3, 16, 16), (768,)], cpu=[(2, 3, 64, 64), (96, 3, 16, 16), (96,)]),
    flops=lambda x, filters, bias: 2 * x.numel() * len(filters),
)
def track_patch_embedding(x: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, filters, bias, stride=16).flatten(2).mT.contiguous()


@program(
    inputs=tensors(gpu=[(64, 120, 28, 28), (120, 1, 5, 5)], cpu=[(2, 40, 28, 28), (40, 1, 5, 5)], channels_last=True),
    flops=flops,
)
def track_depthwise_5x5(x: Tensor, filters: Tensor) -> Tensor:
    return F.hardswish(F.conv2d(x, filters, padding=2, groups=len(filters)))


@training_program(
    inputs=tensors(gpu=[(4, 4096, 2048), (4096, 1, 4)], cpu=[(2, 128, 512), (128, 1, 4)], trained=True),
    flops=by_pass(flops),
    tolerance=MANY_ROUNDINGS,
)
def track_causal_depthwise(x: Tensor, filters: Tensor) -> Tensor:
    """As in a state-space model's block."""
    y = F.silu(F.conv1d(x, filters, padding=3, groups=len(filters))[..., : x.shape[-1]])
    return mean_square(y)
