"""Makes a 1-D convolution a 2-D one of a single row, as ATen takes only those with channels last.

Only in 16 bits. In fp32 the library would then round to TF32, where for eager it often does not.
"""

import operator
from typing import Any

import torch
from torch import fx

from solder.frontend.convolution import Convolution
from solder.frontend.editing import Editor, example
from solder.ir.dtypes import HALVES

aten = torch.ops.aten
_ROW = 2


def convolve_sequences_as_images(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        layer = Convolution.match(node, on_cpu=False)
        if layer and layer.x.dim() == 3 and layer.x.dtype in HALVES and not (layer.is_depthwise or layer.is_matmul):
            _as_image(node, layer)


def _as_image(node: fx.Node, layer: Convolution) -> None:
    call = Editor(node, node).call
    settings = (
        [1, *layer.stride],
        [0, *layer.padding],
        [1, *layer.dilation],
        layer.transposed,
        [0, *layer.output_padding],
        layer.groups,
    )

    def with_row(x: Any) -> Any:
        return x if x is None or x.dim() == 1 else x.unsqueeze(_ROW)

    def without_row(x: fx.Node) -> fx.Node:
        return x if example(x).dim() == 1 else call(aten.squeeze.dim, x, _ROW)

    if node.target is aten.convolution.default:
        operands = (call(aten.unsqueeze.default, one, _ROW) for one in node.args[:2])
        image = call(node.target, *operands, node.args[2], *settings, result=with_row(example(node)))
        node.replace_all_uses_with(without_row(image))
    else:
        operands = (call(aten.unsqueeze.default, one, _ROW) for one in node.args[:3])
        results = tuple(map(with_row, example(node)))
        images = call(
            aten.convolution_backward.default, *operands, node.args[3], *settings, node.args[-1], result=results
        )
        for user in list(node.users):
            if example(user) is not None:
                user.replace_all_uses_with(without_row(call(operator.getitem, images, user.args[1])))
            if not user.users:
                user.graph.erase_node(user)
    if not node.users:
        node.graph.erase_node(node)
