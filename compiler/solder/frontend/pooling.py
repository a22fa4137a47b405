"""Has training keep a max pool's indices in 16 bits rather than 64, as distances from the start of each window."""

from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from solder.frontend.editing import Editor, example

aten = torch.ops.aten


def narrow_pool_indices(module: fx.GraphModule) -> None:
    for backward in module.graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices_backward.default):
        _gradient, x, kernel, stride, _padding, dilation, _ceil_mode, indices = backward.args
        settings = [*example(x).shape[-2:], *example(indices).shape[-2:], *kernel, *stride, *dilation]
        # In a graph that is only a backward pass, the indices are there already.
        if indices.op == "placeholder" or not all(isinstance(one, int) for one in settings):
            continue
        width = example(x).shape[-1]
        # The padding is at most half a window, so a window's first element is less than this far from its place.
        reach = kernel[0] * dilation[0] * width + kernel[-1] * dilation[-1]
        if reach <= torch.iinfo(torch.int16).max:
            backward.replace_input_with(indices, _through_16_bits(indices, width, stride or kernel))


def _through_16_bits(indices: fx.Node, width: int, stride: list[int]) -> fx.Node:
    editor = Editor(indices, indices.next)
    rows, columns = example(indices).shape[-2:]

    def recomputed(op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = editor.call(op, *args, **kwargs)
        node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        return node

    def steps(count: int, step: int) -> fx.Node:
        with example(indices).fake_mode:
            return recomputed(aten.arange.start_step, 0, count * step, step, device=example(indices).device)

    row_starts = recomputed(aten.unsqueeze.default, steps(rows, stride[0] * width), 1)
    starts = recomputed(aten.add.Tensor, row_starts, steps(columns, stride[-1]))
    distances = editor.call(aten._to_copy.default, editor.call(aten.sub.Tensor, indices, starts), dtype=torch.int16)
    return recomputed(aten.add.Tensor, distances, starts)
