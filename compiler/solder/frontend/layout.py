"""Chooses the layouts of the tensors inside a graph.

Convolutions are where a layout changes. From there it spreads through the operations that work in any layout. Every
other operation, and the caller, gets a copy in eager's layout, which usually fuses into the kernel before it.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.convolution import Convolution, channels_last_pays
from solder.frontend.convolution_forms import rewrite
from solder.frontend.editing import Editor, example, has_known_sizes, in_order, is_pointwise, memory_order, same_layout
from solder.frontend.layers import simplify_layers
from solder.frontend.sequences import convolve_sequences_as_images
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import storage_identity, tree_leaves

aten = torch.ops.aten


def _operations(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


_RESHAPES = _operations("view _unsafe_view")
_VIEWS = _operations("alias expand permute select slice split split_with_sizes squeeze t transpose unbind unsqueeze")
# Like the pointwise operations, these give their result the layout of their operand.
_FOLLOWERS = _operations("""
    _to_copy cat constant_pad_nd flip roll index _unsafe_index masked_fill rsub _softmax
    sum mean amax amin var var_mean std linalg_vector_norm
    avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
    max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices max_pool3d_with_indices_backward
    reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
""")
# These read any layout, and their result keeps its own.
_READERS = _operations("clone mm addmm native_layer_norm sym_size sym_numel")


def choose_layouts(module: fx.GraphModule, on_cpu: bool) -> None:
    graph = module.graph
    if not on_cpu:
        convolve_sequences_as_images(graph)
    convolutions = {node: found for node in graph.nodes if (found := Convolution.match(node, on_cpu))}
    if convolutions or not on_cpu:
        simplify_layers(graph)
    if not convolutions:
        return
    pays = channels_last_pays([one for node, one in convolutions.items() if node.target is aten.convolution.default])
    layouts = _Layouts()
    for node in list(graph.nodes):
        if node in convolutions:
            for old, new in rewrite(node, convolutions[node], pays):
                layouts.replace(old, new)
        else:
            layouts.visit(node)
    graph.eliminate_dead_code()
    module.recompile()


class _Layouts:
    def __init__(self) -> None:
        self.moved: dict[fx.Node, Any] = {}
        """The nodes whose layout is no longer eager's, each with its former example."""
        self.views: set[fx.Node] = set()
        self.restored: dict[fx.Node, fx.Node] = {}

    def replace(self, old: fx.Node, new: fx.Node) -> None:
        old.replace_all_uses_with(new)
        self.moved[new] = example(old)

    def visit(self, node: fx.Node) -> None:
        moved = [operand for operand in node.all_input_nodes if operand in self.moved]
        if not moved or self._view(node) or self._follow(node, moved):
            return
        if getattr(node.target, "overloadpacket", None) not in _READERS:
            for operand in moved:
                node.replace_input_with(operand, self._restore(operand))

    def _view(self, node: fx.Node) -> bool:
        """Take the view of the operand as it now lies, if that can be done."""
        parent, op = node.all_input_nodes[0], getattr(node.target, "overloadpacket", None)
        if node.target is operator.getitem:
            result = example(parent)[node.args[1]]
            if parent not in self.views:  # One of several results, which has memory of its own.
                self._move(node, result)
                return True
        elif op not in _VIEWS | _RESHAPES or not all(map(has_known_sizes, tree_leaves(example(node)))):
            return False
        elif op in _VIEWS:
            result = node.target(*example(node.args), **example(node.kwargs))  # type: ignore[operator]
        elif node.target is aten.view.dtype:
            return False
        else:
            result = example(parent).reshape(example(node).shape)
            if storage_identity(result) != storage_identity(example(parent)):
                return False
            node.target = aten.reshape.default
        self.views.add(node)
        self._move(node, result)
        return True

    def _follow(self, node: fx.Node, moved: list[fx.Node]) -> bool:
        is_listed = getattr(node.target, "overloadpacket", None) in _FOLLOWERS
        tensors = [item for item in tree_leaves(example([node, node.all_input_nodes])) if isinstance(item, Tensor)]
        if not (is_pointwise(node) or is_listed) or node.is_impure() or "memory_format" in node.kwargs:
            return False
        if not all(has_known_sizes(x) and not x.is_complex() and x.device == tensors[0].device for x in tensors):
            return False

        def following(result: Tensor) -> Tensor:
            leaders = [x for x in example(moved) if x.dim() == result.dim() and all(map(Sizes.hint, x.stride()))]
            leader = max(leaders, key=lambda x: Sizes.hint(x.numel()), default=result)
            return in_order(result, memory_order(leader))

        results = example(node)
        self._move(node, following(results) if isinstance(results, Tensor) else tuple(map(following, results)))
        return True

    def _move(self, node: fx.Node, result: Any) -> None:
        former = example(node)
        if node in self.views or not isinstance(result, Tensor) or not same_layout(result, former):
            self.moved[node], node.meta["val"] = former, result

    def _restore(self, node: fx.Node) -> fx.Node:
        """The node as eager lays it out. Views are taken anew of one copy, so that they still alias each other."""
        if node not in self.restored:
            editor, former = Editor(node, node.next), self.moved[node]
            if node in self.views:
                parent, *rest = node.args
                op: Any = node.target
                self.restored[node] = editor.call(op, self._restore(parent), *rest, result=former, **node.kwargs)  # type: ignore[arg-type]
            else:
                self.restored[node] = editor.laid_out_like(node, former)
        return self.restored[node]
