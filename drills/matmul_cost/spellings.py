"""Matmuls and their epilogues. Each spelling gives a function and its arguments, for a device and M, N and K."""

import torch
import torch.nn.functional as F
from torch import Tensor

from drills.cost_model.problem import Call, normal

_HEADS = 48


def _halves(device: str, *shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(normal(device, torch.bfloat16, *shape) for shape in shapes)


def linear(device: str, m: int, n: int, k: int) -> Call:
    return F.linear, _halves(device, (m, k), (n, k))


def bias(device: str, m: int, n: int, k: int) -> Call:
    return F.linear, _halves(device, (m, k), (n, k), (n,))


def gelu(device: str, m: int, n: int, k: int) -> Call:
    return lambda *layer: F.gelu(F.linear(*layer)), _halves(device, (m, k), (n, k), (n,))


def gelu_saved(device: str, m: int, n: int, k: int) -> Call:
    """As in training, where the backward pass needs the activation's input."""

    def function(*layer: Tensor) -> tuple[Tensor, Tensor]:
        hidden = F.linear(*layer)
        return hidden, F.gelu(hidden, approximate="tanh")

    return function, _halves(device, (m, k), (n, k), (n,))


def gated(device: str, m: int, n: int, k: int) -> Call:
    return lambda x, weight, gate: F.silu(gate) * F.linear(x, weight), _halves(device, (m, k), (n, k), (m, n))


def residual(device: str, m: int, n: int, k: int) -> Call:
    return lambda x, weight, stream: stream + F.linear(x, weight), _halves(device, (m, k), (n, k), (m, n))


def input_gradient(device: str, m: int, n: int, k: int) -> Call:
    return torch.mm, _halves(device, (m, k), (k, n))


def gelu_gradient(device: str, m: int, n: int, k: int) -> Call:
    def function(gradient: Tensor, weight: Tensor, hidden: Tensor) -> Tensor:
        result: Tensor = torch.ops.aten.gelu_backward(gradient @ weight, hidden)
        return result

    return function, _halves(device, (m, k), (k, n), (m, n))


def weight_gradient(device: str, m: int, n: int, k: int) -> Call:
    return lambda gradient, x: gradient.t() @ x, _halves(device, (k, m), (k, n))


def autocast_gradient(device: str, m: int, n: int, k: int) -> Call:
    return lambda gradient, x: (gradient.t() @ x).float(), _halves(device, (k, m), (k, n))


def heads(device: str, m: int, n: int, k: int) -> Call:
    return lambda a, b: torch.bmm(a, b.mT) * 0.125, _halves(device, (_HEADS, m, k), (_HEADS, n, k))


def fp32_linear(device: str, m: int, n: int, k: int) -> Call:
    arguments = normal(device, torch.float32, m, k), normal(device, torch.float32, n, k)
    return lambda x, weight: F.linear(x, weight).relu(), arguments


def fp32_product(device: str, m: int, n: int, k: int) -> Call:
    return lambda a, b: (a @ b).relu(), (normal(device, torch.float32, m, k), normal(device, torch.float32, k, n))
