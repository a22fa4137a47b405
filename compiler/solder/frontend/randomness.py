"""Random operations that a backward pass may recompute.

Dropout is traced as a random seed, a pure function from the seed to the mask, and arithmetic.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from solder.frontend.duplicates import merge_duplicates
from solder.frontend.editing import memory_order
from solder.frontend.torch_private import functorch_config, named_arguments

# The constants of SplitMix64 (Steele, Lea and Flood), with Stafford's thirteenth mixer, as signed integers.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def is_kept(seed: Any, position: Any, p: float) -> Any:
    """Whether dropout keeps the element at a row-major position. Takes int64 tensors, or int64 values of the IR.

    It depends on nothing but its arguments, so no fusion, tiling, layout or target changes it.
    """
    state = seed + position * _STEP
    for shift, factor in _ROUNDS:
        unsigned_shift = (state >> shift) & (2 ** (64 - shift) - 1)
        state = (state ^ unsigned_shift) * factor
    return (state >> 32).to(torch.int32) < min(int((1 - p) * 2**32), 2**32 - 1) - 2**31


@torch.library.custom_op("solder::seed", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _seed(*, device: torch.device) -> Tensor:
    return torch.randint(-(2**63), 2**63 - 1, (), device=device)


@torch.library.custom_op("solder::dropout_mask", mutates_args=())
def _dropout_mask(seed: Tensor, shape: Sequence[int], p: float, order: Sequence[int]) -> Tensor:
    """`order` lists the dimensions as they lie in memory, outermost first. It changes no value."""
    mask = _empty_mask(seed, shape, p, order)
    return mask.copy_(is_kept(seed, torch.arange(mask.numel(), device=seed.device), p).view(mask.shape))


def _empty_mask(seed: Tensor, shape: Sequence[int], p: float, order: Sequence[int]) -> Tensor:
    return torch.empty_permuted(shape, list(order), dtype=torch.bool, device=seed.device)


_seed.register_fake(lambda *, device: torch.empty((), dtype=torch.int64, device=device))
_dropout_mask.register_fake(_empty_mask)
SEED, DROPOUT_MASK = torch.ops.solder.seed.default, torch.ops.solder.dropout_mask.default


def dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if x.layout != torch.strided or not x.is_floating_point():
        return NotImplemented
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = DROPOUT_MASK(SEED(device=x.device), x.shape, p, memory_order(x))
    return x * mask * (1 / (1 - p) if p < 1 else 0), mask


Halves = tuple[fx.GraphModule, fx.GraphModule]


def partition_with_same_draws(joint: fx.GraphModule, partition: Callable[[], Halves]) -> Halves:
    """Partition so that the backward pass sees the random numbers that the forward pass drew.

    Under a memory budget torch recomputes random operations, but restores the generator only for checkpointed ones.
    """
    draws = _draws(joint)
    for node in draws.values():
        if node.target is SEED or "recompute" not in node.meta:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    if functorch_config.cse:
        merge_duplicates(joint, random=set(draws.values()))
    with functorch_config.patch(cse=False):
        forward, backward = partition()
        if not _draws(forward).keys() & _draws(backward).keys():
            return forward, backward
        for node in _draws(joint).values():  # A budget of 0 saves nothing, whatever the policy.
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        return partition()


def _draws(module: fx.GraphModule) -> dict[str, fx.Node]:
    return {node.name: node for node in module.graph.nodes if _is_random(node)}


def _is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    return named_arguments(node).get("dropout_p") != 0  # Attention has the tag with or without dropout.
