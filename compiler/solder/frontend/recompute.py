"""Tells the partitioner what to recompute. Of its own accord it repeats no matmul, and no copy that one reads."""

import copy
import math
import operator
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from solder.frontend.editing import Editor, example, is_pointwise, is_view
from solder.frontend.randomness import DROPOUT_MASK
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import is_in_backward

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.bmm.default, aten.baddbmm.default)
COPIES = (aten._to_copy.default, aten.clone.default, torch.ops.prims.convert_element_type.default)
SCALINGS = (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar)
_MASKS = (aten.tril.default, aten.triu.default, aten.masked_fill.Scalar, aten.masked_fill.Tensor, DROPOUT_MASK)
_INTEGER_STEPS = (aten.arange.default, aten.arange.start, aten.arange.start_step, aten.floor_divide.default)
_CONSTANTS = tuple(getattr(aten, name).default for name in ["scalar_tensor", "full", "new_full", "ones", "new_ones"])


def recompute(node: Any, like: fx.Node, also: Any = None) -> None:
    """Have the backward pass recompute the node, and all that it is made from that is as long and as wide as `like`."""
    area, width = _area(like), Sizes.hint(example(like).shape[-1])
    stack, seen = [node], set()

    @cache
    def is_position(node: fx.Node) -> bool:
        """Loaded, such integers would have no known range, and each score would need int64 arithmetic."""
        is_integer = not example(node).is_floating_point() and (is_cheap(node) or node.target in _INTEGER_STEPS)
        return is_integer and all(map(is_position, tensors(node)))

    while stack:
        node = stack.pop()
        if node in seen or not (node.target in (*PRODUCTS, *_CONSTANTS, also) or is_cheap(node) or is_position(node)):
            continue
        seen.add(node)
        is_square = _area(node) == area and Sizes.hint(example(node).shape[-1]) == width
        is_free = node.target in _CONSTANTS or is_view(node) or is_position(node)
        if is_square or elements(node) in (1, elements(like)) or is_free:
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            if node.target in PRODUCTS:
                recompute_copies(*tensors(node)[-2:])
            if node.target not in _CONSTANTS:
                stack += tensors(node)[: -2 if node.target in PRODUCTS else None]


def recompute_copies(*operands: fx.Node) -> None:
    """The template reads through copies that transpose, repeat or widen an operand, so none is worth saving."""
    for node in operands:
        is_copy = node.target in COPIES and example(node).itemsize >= example(node.args[0]).itemsize
        if is_view(node) or is_copy or _scales_a_slice(node):
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            recompute_copies(tensors(node)[0])


def _scales_a_slice(node: fx.Node) -> bool:
    """As of queries that share a projection with the keys, which keep all of it alive."""
    if node.target not in SCALINGS or tensors(node) != [node.args[0]]:
        return False
    (source,) = tensors(node)
    whole = source
    while is_view(whole) or whole.target is operator.getitem:
        whole = whole.all_input_nodes[0]
    return whole.op != "placeholder" and elements(whole) > elements(source)


def recompute_copies_of(saved: fx.Node) -> None:
    """A tensor that is saved anyway is not saved again in another dtype or layout."""
    for user in saved.users:
        if (is_view(user) or user.target in COPIES) and not is_in_backward(user):
            user.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            recompute_copies_of(user)


def recomputing(editor: Editor) -> Editor:
    """An editor whose nodes are never saved."""
    twin = copy.copy(editor)
    twin.meta = editor.meta | {"recompute": CheckpointPolicy.MUST_RECOMPUTE}
    return twin


def tensors(node: fx.Node) -> list[fx.Node]:
    return [item for item in node.args if isinstance(item, fx.Node) and isinstance(example(item), Tensor)]


def elements(node: fx.Node) -> int:
    return math.prod(map(Sizes.hint, example(node).shape)) if isinstance(example(node), Tensor) else 0


def _area(node: fx.Node) -> int:
    return math.prod(map(Sizes.hint, example(node).shape[-2:])) if elements(node) > 1 else 0


def is_cheap(node: fx.Node) -> bool:
    return is_view(node) or node.target in COPIES + _MASKS or is_pointwise(node)
