"""The operations that are rewritten into simpler ones before lowering sees them: most by torch's rules, some by ours.

The list is explicit because torch's stock table changes by version, and splits attention in a way that gives wrong
gradients on a CPU.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from solder.frontend.editing import has_known_sizes
from solder.frontend.foreach import foreach_decompositions
from solder.frontend.randomness import dropout
from solder.frontend.rewrites import OWN_REWRITES
from solder.frontend.sampling import grid_sample
from solder.frontend.scalars import may_overflow
from solder.frontend.sizes import Sizes, value_range
from solder.frontend.strides import MISTRACED, gives_known_sizes, resized_in_order, with_eager_layout
from solder.frontend.torch_private import (
    GuardOnDataDependentSymNode,
    disable_proxy_modes_tracing,
    get_decompositions,
    tree_leaves,
)

aten = torch.ops.aten

_ELEMENTWISE = """
    addcdiv addcmul deg2rad isneginf isposinf lerp logaddexp2 logit mvlgamma
    nan_to_num rad2deg sinc special_entr special_xlog1py xlogy
"""
_ACTIVATIONS = """
    celu elu elu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward log_sigmoid_backward
    log_sigmoid_forward mish _prelu_kernel _prelu_kernel_backward sigmoid_backward silu_backward softplus
    softplus_backward softshrink tanh_backward threshold threshold_backward native_dropout_backward
"""
# Once decomposed, a log-softmax need not be stored for the loss that picks one element, nor for the backward pass.
_REDUCTIONS = """
    addmv addr aminmax count_nonzero dist dot linalg_cross logsumexp mv nansum norm renorm trace vdot
    _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
"""
_NORMS = """
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward cudnn_batch_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    _fused_rms_norm _fused_rms_norm_backward _weight_norm_interface
"""
_LOSSES = """
    binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward mse_loss
    mse_loss_backward multi_margin_loss nll_loss_forward nll_loss2d_forward smooth_l1_loss
"""
_MOVEMENT = """
    block_diag col2im diag_embed diagonal_backward embedding_dense_backward eye im2col
    pixel_shuffle pixel_unshuffle rot90 select_backward slice_backward stack
    tril_indices triu_indices unfold_backward _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate
    alias_copy diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy squeeze_copy t_copy
    transpose_copy unbind_copy unfold_copy unsqueeze_copy
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
"""
_RESIZING = """
    affine_grid_generator upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_trilinear3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
_UPDATES = "copy select_scatter slice_scatter diagonal_scatter"


@cache
def decompositions(own_dropout: bool = True) -> dict[Any, Callable[..., Any]]:
    names = _ELEMENTWISE + _ACTIVATIONS + _REDUCTIONS + _NORMS + _LOSSES + _MOVEMENT + _RESIZING
    updates = (getattr(aten, name).default for name in _UPDATES.split())
    table: dict[Any, Callable[..., Any]] = {
        **get_decompositions([getattr(aten, name) for name in names.split()]),
        # With tensors for ends, torch's rules compute in 16 bits.
        **get_decompositions([aten.linspace.default, aten.logspace.default]),
        **foreach_decompositions(),
        **OWN_REWRITES,
        aten.grid_sampler_2d.default: grid_sample,
        aten.soft_margin_loss.default: _soft_margin_loss,
        **({aten.native_dropout.default: dropout} if own_dropout else {}),
    }
    for op in (aten.logsumexp.default, aten._log_softmax.default, aten._safe_softmax.default):
        table[op] = partial(_unless_rows_may_be_empty, table[op])
    table[aten.huber_loss.default] = partial(_in_dtype_of_input, table[aten.huber_loss.default])
    table[aten._fused_rms_norm.default] = partial(_rms_norm, table[aten._fused_rms_norm.default])
    return {
        **{op: partial(with_eager_layout, op, None) for op in MISTRACED},
        **{op: partial(_where_it_applies, op, rewrite) for op, rewrite in table.items()},
        **{op: partial(_update_of_expanded, op) for op in updates},
        aten._unsafe_index.Tensor: resized_in_order,
        aten.index_put.default: _guard_shape_of_values,
        aten._unique.default: _unique_of_unknown_length,
        # Autograd detaches what it saves, and the partitioner does not recompute across that.
        aten.detach.default: aten.alias.default,
    }


def _where_it_applies(op: Any, rewrite: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    operands = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
    dtype = kwargs.get("dtype") or (operands[0].dtype if operands else torch.get_default_dtype())
    if may_overflow(op, args, kwargs, dtype):
        return NotImplemented
    try:
        return with_eager_layout(op, rewrite, *args, **kwargs)
    except GuardOnDataDependentSymNode:  # The rule branches on a data-dependent size.
        return NotImplemented


def _unless_rows_may_be_empty(rewrite: Callable[..., Any], x: Tensor, dim: Any, *args: Any, **kwargs: Any) -> Any:
    """These accept an empty row, but their rules take its maximum, which is an error."""
    lengths = [x.shape[one] for one in tree_leaves(dim) or range(x.dim())] if x.dim() else []
    return NotImplemented if any(value_range(n)[0] < 1 for n in lengths) else rewrite(x, dim, *args, **kwargs)


def _rms_norm(rewrite: Callable[..., Any], x: Tensor, shape: list[int], *args: Any, **kwargs: Any) -> Any:
    """Where CUDA's kernel cannot load four elements at once, it subtracts a mean, so an infinity spoils its row."""
    if x.is_cuda and (x.dtype == torch.float64 or math.prod(map(Sizes.hint, shape)) % 4):
        x = x - (x - x).sum(list(range(-len(shape), 0)), keepdim=True)
    return rewrite(x, shape, *args, **kwargs)


def _in_dtype_of_input(rewrite: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch's rule promotes the input to the target's dtype, which eager does not."""
    return rewrite(x, *args, **kwargs).to(x.dtype)


def _soft_margin_loss(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    """Eager works in place on a copy of the input, so the target changes neither the dtype nor the shape."""
    loss = (-x).mul(target.expand_as(x)).to(x.dtype).exp().log1p()
    return loss if reduction == 0 else loss.mean() if reduction == 1 else loss.sum()


def _update_of_expanded(op: Callable[..., Any], base: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch 2.11 traces the result with the base's zero strides, though its elements differ."""
    expanded = (size for size, stride in zip(base.shape, base.stride(), strict=True) if str(stride) == "0")
    if any(str(size) != "1" for size in expanded) and not base.is_contiguous():
        return op(base.contiguous(), *args, **kwargs)
    return NotImplemented


def _guard_shape_of_values(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    """Tracing does not compare the values' shape with the places', so equal sizes would remain different symbols."""
    if gives_known_sizes(aten.index.Tensor, (x, indices)) and has_known_sizes(values):
        with disable_proxy_modes_tracing():
            for size, wanted in zip(reversed(values.shape), reversed(aten.index(x, indices).shape), strict=False):
                bool(size == wanted)
    return NotImplemented


def _unique_of_unknown_length(*args: Any, **kwargs: Any) -> Any:
    """torch 2.11 traces `_unique`, which is in the gradient of `index_fill`, as if it always found one value."""
    values, inverse, _counts = aten._unique2.default(*args, **kwargs)
    return values, inverse
