"""The operations that are rewritten into simpler ones before lowering sees them: most by torch's rules, some by ours.

The list is explicit because torch's stock table changes by version, and splits attention in a way that gives wrong
gradients on a CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from solder.frontend.foreach import foreach_decompositions
from solder.frontend.torch_private import GuardOnDataDependentSymNode, get_decompositions

aten = torch.ops.aten

_ELEMENTWISE = """
    addcdiv addcmul deg2rad heaviside isneginf isposinf ldexp lerp logaddexp2 logit logit_backward mvlgamma
    nan_to_num rad2deg sinc special_entr special_xlog1py xlogy
"""
_ACTIVATIONS = """
    celu elu elu_backward gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward log_sigmoid_backward
    log_sigmoid_forward mish _prelu_kernel _prelu_kernel_backward sigmoid_backward silu_backward softplus
    softplus_backward softshrink tanh_backward threshold threshold_backward native_dropout_backward
"""
_REDUCTIONS = """
    addmv addr aminmax count_nonzero dist dot linalg_cross logsumexp mv nansum norm renorm trace vdot
    _safe_softmax _softmax_backward_data _log_softmax_backward_data
"""
_NORMS = """
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward cudnn_batch_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    _fused_rms_norm _fused_rms_norm_backward _weight_norm_interface
"""
_LOSSES = """
    binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward mse_loss
    mse_loss_backward multi_margin_loss nll_loss_forward nll_loss2d_forward smooth_l1_loss smooth_l1_loss_backward
    soft_margin_loss soft_margin_loss_backward
"""
_MOVEMENT = """
    block_diag channel_shuffle col2im diag_embed diagonal_backward embedding_dense_backward eye im2col
    linspace logspace pixel_shuffle pixel_unshuffle rot90 select_backward slice_backward stack
    tril_indices triu_indices unfold_backward _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate
    alias_copy diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy squeeze_copy t_copy
    transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
"""
_RESIZING = """
    affine_grid_generator grid_sampler_2d upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_trilinear3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
_UPDATES = "copy select_scatter slice_scatter diagonal_scatter"
_MEAN = 1


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    names = _ELEMENTWISE + _ACTIVATIONS + _REDUCTIONS + _NORMS + _LOSSES + _MOVEMENT + _RESIZING
    updates = (getattr(aten, name).default for name in _UPDATES.split())
    table: dict[Any, Callable[..., Any]] = {
        **get_decompositions([getattr(aten, name) for name in names.split()]),
        **foreach_decompositions(),
        **{op: partial(_update_of_expanded, op) for op in updates},
        **{getattr(aten, f"replication_pad{rank}d_backward").default: _replication_backward for rank in (1, 2, 3)},
        # Autograd detaches what it saves, and the partitioner does not recompute across that.
        aten.detach.default: aten.alias.default,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.binary_cross_entropy.default: _binary_cross_entropy,
        aten.hardshrink_backward.default: _shrink_backward,
        aten.softshrink_backward.default: _shrink_backward,
        aten.mish_backward.default: _mish_backward,
        aten.masked_scatter.default: _masked_scatter,
    }
    return {op: partial(_unless_data_decide, rewrite) for op, rewrite in table.items()}


def _unless_data_decide(rewrite: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A rule may branch on a size that only the data will settle. The operation then stays whole."""
    try:
        return rewrite(*args, **kwargs)
    except GuardOnDataDependentSymNode:
        return NotImplemented


def _update_of_expanded(op: Callable[..., Any], base: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch 2.11 traces the result with the base's zero strides, though its elements differ."""
    if any(isinstance(stride, int) and stride == 0 for stride in base.stride()) and not base.is_contiguous():
        return op(base.contiguous(), *args, **kwargs)
    return NotImplemented


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _nll_loss_backward(
    gradient: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """A comparison in place of torch's scatter, so that it fuses into the backward pass of the softmax."""
    dim = min(x.dim() - 1, 1)
    along = [-1] + [1] * (x.dim() - 1 - dim)
    gradient, target = _widened(gradient), target.unsqueeze(dim) if dim else target
    gradient = gradient / total if reduction == _MEAN else gradient.unsqueeze(dim) if gradient.dim() else gradient
    hit = (torch.arange(x.shape[dim], device=x.device).view(along) == target) & (target != ignored)
    return torch.where(hit, -gradient if weight is None else -gradient * weight.view(along), 0).to(x.dtype)


def _binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Tensor:
    """torch's rule leaves out the test of the range."""
    p, y = _widened(x), _widened(target)
    in_range = (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)
    aten._assert_async.msg(in_range.all(), "all elements of input and target should be between 0 and 1")
    loss = (y - 1) * torch.log1p(-p).clamp(min=-100) - y * p.log().clamp(min=-100)
    loss = loss if weight is None else loss * weight
    return (loss.mean() if reduction == _MEAN else loss.sum() if reduction else loss).to(x.dtype)


def _shrink_backward(gradient: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where((x >= -limit) & (x <= limit), 0, gradient)


def _mish_backward(gradient: Tensor, x: Tensor) -> Tensor:
    wide = _widened(x)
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
