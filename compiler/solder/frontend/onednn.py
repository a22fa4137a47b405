"""Gives large fp32 matmuls to oneDNN, for processors on which ATen's BLAS leaves half of each vector unused."""

import torch
from torch import fx

from solder.frontend.editing import Editor, example, has_known_sizes, in_order, same_layout
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import onednn_linear

aten = torch.ops.aten

# With less, a call's setup, the packing of its right operand or the copy of its left one outweighs the gain.
_MIN_MULTIPLY_ADDS = 1 << 22
_MIN_ROWS = 32
_MIN_COLUMNS_TO_COPY = 128


def use_onednn(module: fx.GraphModule) -> None:
    for node in list(module.graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default) and _is_linear_layer(node) and _pays(node):
            _replace(node)
    module.recompile()


def _is_linear_layer(node: fx.Node) -> bool:
    *bias, left, right = operands = example(node.args)
    if node.kwargs or not all(map(has_known_sizes, operands)):
        return False
    is_plain = all(one.dtype == torch.float32 and one.device.type == "cpu" and not one.is_neg() for one in operands)
    is_dense = any(same_layout(right, in_order(right, order)) for order in ([0, 1], [1, 0]))
    # As text, because comparing symbols would guard on them.
    is_vector = all(str((*one.shape, *one.stride())) == str((right.shape[1], 1)) for one in bias)
    return is_plain and is_dense and is_vector and str(left.shape[1]) == str(right.shape[0])


def _pays(node: fx.Node) -> bool:
    left, right = example(node.args[-2:])
    rows, depth, columns = map(Sizes.hint, (*left.shape, right.shape[1]))
    repays_copy = same_layout(left, in_order(left, [0, 1])) or columns >= _MIN_COLUMNS_TO_COPY
    return rows >= _MIN_ROWS and rows * depth * columns >= _MIN_MULTIPLY_ADDS and repays_copy


def _replace(node: fx.Node) -> None:
    editor = Editor(node, node)
    *bias, left, right = (operand for operand in node.args if isinstance(operand, fx.Node))
    operands = editor.in_order(left, [0, 1]), editor.permute(right, [1, 0]), bias[0] if bias else None
    node.replace_all_uses_with(editor.call(onednn_linear(), *operands, "none", [], "", result=example(node)))
    node.graph.erase_node(node)
