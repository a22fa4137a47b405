"""Cheaper spellings of the layers that lie between convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.editing import Editor, example

aten = torch.ops.aten
_AFFINE = (aten._to_copy.default, aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor)
_POOLS: dict[Any, int] = {
    aten.max_pool2d_with_indices_backward.default: 2,
    aten.max_pool3d_with_indices_backward.default: 3,
}


def simplify_layers(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.target in _POOLS:
            _narrow_indices(node, *node.args[-1:])
        elif node.target is aten.le.Scalar:
            _test_before_relu(node, *node.args)
        elif node.target is aten.reciprocal.default and "batch_norm" in str(node.meta.get("original_aten")):
            _use_rsqrt(node, *node.args)


def _narrow_indices(pool: fx.Node, indices: Any) -> None:
    """Positions in a plane pass through the narrowest type that holds them, so the partitioner saves that one."""
    plane = math.prod(example(pool).shape[-_POOLS[pool.target] :])
    if indices.op != "placeholder" and isinstance(plane, int) and plane < 2**31:
        call = Editor(indices, indices.next).call
        saved = call(aten._to_copy.default, indices, dtype=torch.int16 if plane < 2**15 else torch.int32)
        pool.replace_input_with(indices, call(aten._to_copy.default, saved, dtype=torch.int64))


def _test_before_relu(test: fx.Node, source: Any, limit: Any) -> None:
    """ReLU's gradient tests its result. After a norm it can test its operand, whose sources are read there anyway."""
    while source.target is aten.alias.default:
        source = source.args[0]
    if limit == 0 and source.target is aten.relu.default and _comes_from_norms(source.args[0]):
        test.update_arg(0, source.args[0])


def _comes_from_norms(node: fx.Node, depth: int = 8) -> bool:
    """Whether each tensor of the node's shape that it is computed from has its variance taken."""
    casts = [user for user in node.users if user.target is aten._to_copy.default]
    if any(user.target is aten.var_mean.correction for one in (node, *casts) for user in one.users):
        return True
    if not depth or node.target not in _AFFINE:
        return False
    tensors = (one for one in node.all_input_nodes if isinstance(example(one), Tensor))
    shape = str(example(node).shape)
    return all(_comes_from_norms(one, depth - 1) for one in tensors if str(example(one).shape) == shape)


def _use_rsqrt(reciprocal: fx.Node, root: Any) -> None:
    """As eager does on a GPU. An exact root and division would be slow in a matmul's epilogue."""
    if root.target is aten.sqrt.default:
        reciprocal.target, reciprocal.args = aten.rsqrt.default, root.args
