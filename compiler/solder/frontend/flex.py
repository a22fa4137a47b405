"""Spells out `flex_attention` in plain operations, in which the `attention` pass then finds it like any other."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.attention import bound_head_size
from solder.frontend.editing import arranged, is_pointwise
from solder.frontend.recompute import recompute, recompute_copies
from solder.frontend.rewrites import widened
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import TransformGetItemToIndex, flex_attention_operator

aten = torch.ops.aten

_NO_BLOCKS = 1 << 30  # The block size that stands for no block mask.


@torch.library.custom_op("solder::block_sparse", mutates_args=())
def _block_sparse(mask: Tensor, lists: Sequence[Tensor], block: Sequence[int]) -> Tensor:
    """The mask, together with a BlockMask's account of it: see `ir.values.Sparse`."""
    return mask.clone()


_block_sparse.register_fake(lambda mask, lists, block: torch.empty_like(mask))
BLOCK_SPARSE = torch.ops.solder.block_sparse.default


def spell_out_flex_attention(module: fx.GraphModule) -> None:
    """Changes what Dynamo captured."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.find_nodes(op="call_function", target=flex_attention_operator):
                node.target = flex_attention
                part.recompile()


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: fx.GraphModule,
    block_mask: tuple[Any, ...],
    scale: float,
    _kernel_options: Any,
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and in units of log 2 each row's logsumexp and maximum."""
    device = query.device
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        query, key, value = (x.to(torch.get_autocast_dtype(device.type)) for x in (query, key, value))
        with torch.autocast(device.type, enabled=False):
            return flex_attention(query, key, value, score_mod, block_mask, scale, None, score_buffers, mask_buffers)

    bound_head_size(query.shape[-1])
    bound_head_size(value.shape[-1])
    shape = (*query.shape[:3], key.shape[2])
    places = [torch.arange(size, device=device) for size in shape]
    scores = _Scores.apply(query.flatten(0, 1), _for_each_head(key, query)).view(shape) * scale
    with TransformGetItemToIndex():
        modified = _at_every_place(score_mod, score_buffers, device, of_score=True)(scores, *places)
        mask = _at_every_place(block_mask[-1], mask_buffers, device, of_score=False)(*places)
    if (lists := _block_lists(block_mask)) is not None:
        mask = BLOCK_SPARSE(mask, lists, _block_size(block_mask))
    masked = torch.where(mask, modified.to(scores.dtype), scores.new_full((), -math.inf))
    is_modified = any(node.op.startswith("call") for node in score_mod.graph.nodes)
    output, logsumexp, peak = _WeightedSum.apply(masked.flatten(0, 1), _for_each_head(value, query), is_modified)

    # The output's dimensions lie in memory as the query's do, but with each head's elements together.
    order = [*sorted(range(3), key=lambda dim: -Sizes.hint(query.stride()[dim])), 3]
    output = arranged(output.view(*shape[:3], value.shape[-1]), order)
    return output, logsumexp.view(shape[:3]) / math.log(2), peak.view(shape[:3]) / math.log(2)


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Keys or values, repeated for the batch and for each head of a group."""
    return x[:, :, None].expand(query.shape[0], -1, query.shape[1] // max(x.shape[1], 1), -1, -1).flatten(0, 2)


def _at_every_place(
    function: Callable[..., Tensor], captured: tuple[Any, ...], device: torch.device, of_score: bool
) -> Callable[..., Tensor]:
    """From a function of one batch, head, query and key, makes one of all of them."""
    # vmap cannot convert a dynamic size to a float.
    buffers = [aten.full([], one, device=device) if isinstance(one, torch.SymInt) else one for one in captured]

    def mapped(*arguments: Tensor) -> Tensor:
        return function(*arguments, *buffers)

    everywhere: Callable[..., Tensor] = mapped
    for dim in reversed(range(4)):
        places = [0 if other == dim else None for other in range(4)]
        everywhere = torch.vmap(everywhere, in_dims=tuple([0, *places] if of_score else places))
    return everywhere


def _block_size(block_mask: tuple[Any, ...]) -> list[int]:
    return [int(size) for size in block_mask[-3:-1]]


def _block_lists(block_mask: tuple[Any, ...]) -> list[Tensor] | None:
    """Counts and indices of the partial and then the full blocks: by queries, and then if it has them by keys."""
    if _NO_BLOCKS in _block_size(block_mask):
        return None
    lists = []
    for counts, indices, full_counts, full_indices in (block_mask[2:6], block_mask[6:10]):
        if counts is not None and full_counts is None:
            lists += [counts, indices, torch.zeros_like(counts), indices]
        elif counts is not None:
            lists += [counts, indices, full_counts, full_indices]
    return [one.contiguous() for one in lists]


class _Scores(torch.autograd.Function):
    """As in eager, the scores are not rounded to 16 bits, but their gradient is."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor) -> Tensor:
        context.save_for_backward(query, key)
        return torch.bmm(widened(query), widened(key).mT)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        query, key = context.saved_tensors
        gradient = gradients[0].to(query.dtype)
        return torch.bmm(gradient, key), torch.bmm(gradient.mT, query)


class _WeightedSum(torch.autograd.Function):
    """`softmax(scores) @ value`, where a row that is wholly masked gives zeros."""

    @staticmethod
    def forward(context: Any, scores: Tensor, value: Tensor, is_modified: bool) -> tuple[Tensor, Tensor, Tensor]:
        peak = scores.amax(-1, keepdim=True)
        terms = (scores - peak.clamp(min=torch.finfo(peak.dtype).min)).exp()
        total = terms.sum(-1, keepdim=True)
        output = torch.bmm((terms / torch.where(total == 0, 1, total)).to(value.dtype), value)
        logsumexp = peak + total.log()
        # A modified score may be huge, and beside such a peak the logarithm is rounded away.
        lost = [peak - torch.where(logsumexp == -math.inf, 0, logsumexp) + total.log()] if is_modified else []
        context.save_for_backward(scores, value, output, logsumexp, *lost)
        context.mark_non_differentiable(peak)
        return output, logsumexp, peak

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        scores, value, output, *shifts = context.saved_tensors
        gradient, logsumexp_gradient, _ = gradients
        for shift in shifts:
            scores = scores - torch.where(shift == -math.inf, 0, shift)
        weights = _mark_weights(scores.exp(), value)
        delta = (widened(output) * widened(gradient)).sum(-1, keepdim=True) - logsumexp_gradient
        weights_gradient = torch.bmm(widened(gradient), widened(value).mT)
        return weights * (weights_gradient - delta), torch.bmm(weights.to(value.dtype).mT, gradient), None


@torch.library.custom_op("solder::flex_weights", mutates_args=())
def _mark_weights(weights: Tensor, value: Tensor) -> Tensor:
    """Shows `recompute_flex_scores` where they are."""
    return weights.clone()


_mark_weights.register_fake(lambda weights, value: torch.empty_like(weights))


def recompute_flex_scores(module: fx.GraphModule) -> None:
    _numbers_as_constants(module.graph)
    for mark in module.graph.find_nodes(op="call_function", target=torch.ops.solder.flex_weights.default):
        weights, value = mark.all_input_nodes
        recompute_copies(value)
        recompute(weights, like=weights, also=BLOCK_SPARSE)
        mark.replace_all_uses_with(weights)
        module.graph.erase_node(mark)
    module.recompile()


def _numbers_as_constants(graph: fx.Graph) -> None:
    """vmap turns each number into a CPU tensor, whose value a GPU's kernel would know only at run time."""
    for node in graph.find_nodes(op="call_function", target=aten._to_copy.default):
        if isinstance(node.args[0], int | float) and all(map(is_pointwise, node.users)) and node.users:
            example = next(iter(node.users)).meta["val"].new_empty((), dtype=node.meta["val"].dtype)
            node.target, node.meta["val"] = aten.scalar_tensor.default, example
            node.kwargs = {"dtype": example.dtype, "device": example.device}
