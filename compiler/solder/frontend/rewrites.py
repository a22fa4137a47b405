"""solder's own decompositions, for operations where torch has none or a worse one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_NONE, _MEAN = 0, 1  # ATen's codes for a loss's `reduction`.


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _nll_loss_backward(
    gradient: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """A comparison in place of torch's scatter, so that it fuses into the backward pass of the softmax."""
    dim = min(x.dim() - 1, 1)
    along = [-1] + [1] * (x.dim() - 1 - dim)
    gradient = widened(gradient)
    if dim:
        target = target.unsqueeze(dim)
    if reduction == _MEAN:
        gradient = gradient / total
    elif gradient.dim():
        gradient = gradient.unsqueeze(dim)
    hit = (torch.arange(x.shape[dim], device=x.device).view(along) == target) & (target != ignored)
    return torch.where(hit, -gradient if weight is None else -gradient * weight.view(along), 0).to(x.dtype)


def _binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Tensor:
    """torch's rule leaves out the test of the range."""
    p, y = widened(x), widened(target)
    in_range = (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)
    aten._assert_async.msg(in_range.all(), "all elements of input and target should be between 0 and 1")
    loss = (y - 1) * torch.log1p(-p).clamp(min=-100) - y * p.log().clamp(min=-100)
    loss = loss if weight is None else loss * weight
    if reduction != _NONE:
        loss = loss.mean() if reduction == _MEAN else loss.sum()
    return loss.to(x.dtype)


def _smooth_l1_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    """torch's rule gives 0 for NaN, which would hide a diverged run."""
    error = widened(x) - widened(target)
    slope = torch.where(error <= -beta, -1, torch.where(error >= beta, 1, error / beta))
    gradient = widened(gradient) / x.numel() if reduction == _MEAN else widened(gradient)
    return (gradient * slope).to(x.dtype)


def _soft_margin_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """Eager's formula. torch's rule stays finite where the loss has overflowed."""
    odds = torch.exp(-target * x)
    gradient = widened(gradient) / x.numel() if reduction == _MEAN else widened(gradient)
    return (-gradient * (target * odds) / (odds + 1)).to(x.dtype)


def _logit_backward(gradient: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    """With `eps`, torch's rule gives 0 for NaN."""
    p = widened(x)
    margin, beyond = (0, torch.nan) if eps is None or eps < 0 else (eps, 0)
    return torch.where((p < margin) | (p > 1 - margin), beyond, gradient / (p * (1 - p))).to(x.dtype)


def _shrink_backward(gradient: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where((x >= -limit) & (x <= limit), 0, gradient)


def _mish_backward(gradient: Tensor, x: Tensor) -> Tensor:
    wide = widened(x)
    gate = wide.exp().log1p().tanh()
    return (gradient * (gate + wide * wide.sigmoid() * (1 - gate * gate))).to(x.dtype)


def _replication_backward(gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    indices: list[Tensor | None] = [None] * x.dim()
    for back, before in enumerate(padding[::2]):
        sources = torch.arange(gradient.shape[-1 - back], device=x.device) - before
        indices[-1 - back] = sources.clamp(0, x.shape[-1 - back] - 1).view([-1] + [1] * back)
    result: Tensor = aten._unsafe_index_put(x.new_zeros(x.shape), indices, gradient, True)
    return result


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    """The n-th chosen element takes the source's n-th. Too short a source fails the bounds check."""
    if source.numel() == 0:
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).view(mask.shape)
    return torch.where(mask, source.take(places), x).contiguous()


OWN_REWRITES: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, f"replication_pad{rank}d_backward").default: _replication_backward for rank in (1, 2, 3)},
    aten.nll_loss_backward.default: _nll_loss_backward,
    aten.nll_loss2d_backward.default: _nll_loss_backward,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.smooth_l1_loss_backward.default: _smooth_l1_backward,
    aten.soft_margin_loss_backward.default: _soft_margin_backward,
    aten.logit_backward.default: _logit_backward,
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten.mish_backward.default: _mish_backward,
    aten.masked_scatter.default: _masked_scatter,
}
