"""The usual operators of kernel libraries, as a model's author writes them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .case import Function

_FP8 = torch.float8_e4m3fn


class _Draw:
    """Makes inputs. On a CPU they are float32, and `rows` are fewer."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.dtype = torch.float32 if device == "cpu" else torch.bfloat16

    def rows(self, count: int) -> int:
        return max(1, count // 8) if self.device == "cpu" else count

    def __call__(self, *shape: int, scale: float = 1) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype) * scale

    def leaf(self, *shape: int, scale: float = 1) -> Tensor:
        return self(*shape, scale=scale).requires_grad_()

    def below(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self.device)


@dataclass(frozen=True)
class Operator:
    """If an input requires a gradient, the case is the forward pass with its backward pass."""

    name: str
    count = 1
    moved = None
    """It reads and writes all of its tensors."""

    @property
    def source(self) -> str:
        return inspect.getsource(_ALL[self.name][0])

    def function(self, device: str) -> Function:
        return _ALL[self.name][0]

    def inputs(self, device: str) -> Sequence[Tensor]:
        return _ALL[self.name][1](_Draw(device))

    def liger(self) -> Function | None:
        if self.name not in _LIGER:
            return None
        from liger_kernel.transformers import functional

        return partial(_LIGER[self.name], functional)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return _rms_norm(total, weight), total


def _rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    def rotate(x: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]

    return [rotate(q.transpose(1, 2)), rotate(k.transpose(1, 2))]


def _rope_inputs(draw: _Draw) -> list[Tensor]:
    length = draw.rows(2048)
    angles = draw(1, length, 64).repeat(1, 1, 2)
    return [draw.leaf(4, length, 32, 128), draw.leaf(4, length, 8, 128), angles.cos(), angles.sin()]


def _to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-6) / 448
    return (x / scale).clamp(-448, 448).to(_FP8), scale


def _to_fp8_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)).float()
    scale = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-6) / 448
    return (blocks / scale).to(_FP8).view(x.shape), scale


def _to_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    return (x / scale).round().to(torch.int8), scale


def _swiglu_to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = x.chunk(2, -1)
    return _to_fp8((F.silu(gate) * up).unflatten(-1, (-1, 128)))


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]


def _kl_inputs(draw: _Draw) -> list[Tensor]:
    student, teacher = (draw(draw.rows(2048), 32_000).float() for _ in range(2))
    return [student.log_softmax(-1).requires_grad_(), teacher.softmax(-1)]


def _norm_inputs(rows: int, width: int, vectors: int, matrices: int = 1) -> Callable[[_Draw], list[Tensor]]:
    return lambda d: [d.leaf(d.rows(rows), width) for _ in range(matrices)] + [d.leaf(width) for _ in range(vectors)]


_OPERATORS: dict[str, dict[str, tuple[Function, Callable[[_Draw], Sequence[Tensor]]]]] = {
    "tune": {
        "rms_norm": (_rms_norm, _norm_inputs(8192, 3072, 1)),
        "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), _norm_inputs(16_384, 1024, 2)),
        "swiglu": (lambda gate, up: F.silu(gate) * up, _norm_inputs(4096, 11_008, 0, 2)),
        "rope": (_rope, _rope_inputs),
        "cross_entropy": (
            lambda x, labels: F.cross_entropy(x.float(), labels),
            lambda d: [d.leaf(d.rows(4096), 32_000), d.below(32_000, d.rows(4096))],
        ),
        "linear_cross_entropy": (
            lambda x, w, labels: F.cross_entropy(F.linear(x, w).float(), labels),
            lambda d: [d.leaf(d.rows(4096), 1024), d.leaf(64_000, 1024, scale=0.03), d.below(64_000, d.rows(4096))],
        ),
        "group_norm": (
            lambda x, w, b: F.group_norm(x, 32, w, b),
            lambda d: [d.leaf(d.rows(8), 320, 64, 64), d.leaf(320), d.leaf(320)],
        ),
        "batch_norm": (
            lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True).relu(),
            lambda d: [d.leaf(d.rows(64), 128, 56, 56), d.leaf(128), d.leaf(128)],
        ),
        "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), lambda d: [d.leaf(d.rows(64), 64, 112, 112)]),
        "bilinear": (
            lambda x: F.interpolate(x, size=(300, 420), mode="bilinear"),
            lambda d: [d(d.rows(16), 32, 150, 190).float()],
        ),
        "embedding": (
            lambda tokens, table: F.embedding(tokens, table),
            lambda d: [d.below(32_000, d.rows(8192)), d.leaf(32_000, 2048)],
        ),
        "to_fp8_rows": (_to_fp8, lambda d: [d(d.rows(8192), 7168)]),
        "from_fp8": (
            lambda x, scale: x.to(scale.dtype) * scale,
            lambda d: [d(d.rows(8192), 7168).to(_FP8), d(d.rows(8192), 1)],
        ),
    },
    "score": {
        "add_rms_norm": (_add_rms_norm, _norm_inputs(4096, 5120, 1, 2)),
        "geglu": (lambda gate, up: F.gelu(gate, approximate="tanh") * up, _norm_inputs(4096, 9216, 0, 2)),
        "softmax": (lambda x: x.softmax(-1), _norm_inputs(16_384, 2048, 0)),
        "dynamic_tanh": (
            lambda x, alpha, w, b: torch.tanh(alpha * x) * w + b,
            lambda d: [d.leaf(d.rows(8192), 4096), d.leaf(1), d.leaf(4096), d.leaf(4096)],
        ),
        "kl_divergence": (lambda x, target: F.kl_div(x, target, reduction="batchmean"), _kl_inputs),
        "modulate": (_modulate, lambda d: [d.leaf(8, d.rows(1024), 1152), d.leaf(8, 1152), d.leaf(8, 1152)]),
        "average_pool": (lambda x: F.avg_pool2d(x, 2), lambda d: [d.leaf(d.rows(64), 128, 56, 56)]),
        "nearest": (lambda x: F.interpolate(x, scale_factor=2), lambda d: [d.leaf(d.rows(8), 256, 64, 64)]),
        "segment_sum": (
            lambda x, index: x.new_zeros(4096, x.shape[1]).index_add_(0, index, x),
            lambda d: [d(d.rows(131_072), 128).float(), d.below(4096, d.rows(131_072))],
        ),
        "to_fp8_blocks": (_to_fp8_blocks, lambda d: [d(d.rows(4096), 7168)]),
        "swiglu_to_fp8": (_swiglu_to_fp8, lambda d: [d(d.rows(8192), 4096)]),
        "to_int8_rows": (_to_int8, lambda d: [d(d.rows(8192), 4096)]),
    },
}
_ALL = _OPERATORS["tune"] | _OPERATORS["score"]
_LIGER: dict[str, Callable[..., Any]] = {
    "rms_norm": lambda liger, x, w: liger.liger_rms_norm(x, w, 1e-6),
    "add_rms_norm": lambda liger, x, residual, w: liger.liger_fused_add_rms_norm(x, residual, w, 1e-6),
    "layer_norm": lambda liger, x, w, b: liger.liger_layer_norm(x, w, b, 1e-5),
    "group_norm": lambda liger, x, w, b: liger.liger_group_norm(x, w, b, len(w), 32, 1e-5),
    "swiglu": lambda liger, gate, up: liger.liger_swiglu(gate, up),
    "geglu": lambda liger, gate, up: liger.liger_geglu(gate, up),
    "rope": lambda liger, q, k, cos, sin: liger.liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin),
    "softmax": lambda liger, x: liger.liger_softmax(x),
    "dynamic_tanh": lambda liger, *tensors: liger.liger_dyt(*tensors),
    "cross_entropy": lambda liger, x, labels: liger.liger_cross_entropy(x, labels),
    "linear_cross_entropy": lambda liger, *tensors: liger.liger_fused_linear_cross_entropy(*tensors),
    "kl_divergence": lambda liger, x, target: liger.liger_kl_div(x, target, reduction="batchmean"),
}
PARTS = {part: list(map(Operator, operators)) for part, operators in _OPERATORS.items()}
