"""Writes to memory in a traced graph.

torch traces a custom operator or Triton kernel that writes to its arguments as one that returns changed copies of them.
"""

import operator
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from solder.frontend import torch_private as private
from solder.frontend.editing import Editor, example, is_view, same_layout

aten = torch.ops.aten


class Part(NamedTuple):
    """An argument that is a view of `base`, with no node of its own."""

    base: fx.Node
    example: Tensor


class Mutation(NamedTuple):
    op: Any
    arguments: dict[str, Any]
    written: dict[Any, Any]
    """For each key of the traced node's result that is a changed copy, the node or nodes that it is a copy of."""


def mutation_of(node: fx.Node) -> Mutation | None:
    arguments: dict[str, Any] = dict(node.kwargs)
    if node.target is private.triton_kernel_wrapper_functional:
        passed = arguments["kwargs"]
        written = {name: passed[name] for name in arguments["tensors_to_clone"]}
        return Mutation(private.triton_kernel_wrapper_mutation, dict(passed), written)
    if node.target not in (private.auto_functionalized, private.auto_functionalized_v2):
        return None
    if not isinstance(op := node.args[0], private.OpOverload):
        return None
    names, types = private.get_mutable_args(op)
    if node.target is private.auto_functionalized:
        bases = [arguments[name] for name in names]
    elif bases := arguments.pop("_all_bases", None):
        arguments = _with_parts(arguments, bases, names, types)
    else:
        return None
    return Mutation(op, arguments, dict(enumerate(bases, len(node.meta["val"]) - len(bases))))


def _with_parts(arguments: dict[str, Any], bases: list[fx.Node], names: list[str], types: list[Any]) -> dict[str, Any]:
    """Replace the entries that describe how each written argument lies in a base."""
    examples = [base.meta["val"] for base in bases]
    others = private.tree_map_only(fx.Node, lambda node: node.meta.get("val"), arguments)
    described = private.read_view_information_from_args(names, types, others, examples)  # Pops what it reads.

    def part(view: Any) -> Any:
        if isinstance(view, list):
            return list(map(part, view))
        if hasattr(view, "start"):  # torch counts a slice from the storage's start, but cuts it from the base's.
            base = examples[view.base_index]
            shape = [view.end - view.start if dim == view.dim else size for dim, size in enumerate(base.shape)]
            return Part(
                bases[view.base_index], base.as_strided(shape, base.stride(), view.start * base.stride(view.dim))
            )
        return view and Part(bases[view.base_index], view.regenerate_view(examples))

    return {name: arguments[name] for name in others} | {name: part(view) for name, view in described.items()}


def protect_saved(forward: fx.GraphModule, backward: fx.GraphModule, results: int) -> None:
    """Mark what is saved for the backward pass, and save copies of the inputs that the forward pass overwrites.

    The partitioner saves such an input in place of a copy that the program made of it.
    """
    graph, output = forward.graph, forward.graph.output_node()
    updated_later = {node.name for node in _copies(backward)}
    overwritten = {storage_of(node) for node in _updates(forward) if node.name not in updated_later}
    outputs = private.tree_leaves(output.args)
    for position, node in enumerate(outputs[results:], results):
        if overwritten and storage_of(node) in overwritten:
            with graph.inserting_before(
                next(later for later in graph.nodes if later > node and later.op != "placeholder")
            ):
                outputs[position] = graph.call_function(aten.clone.default, (node,))
            outputs[position].meta["val"] = node.meta["val"].clone()
        outputs[position].meta["is_saved"] = True
    output.args, output.meta["saved"] = (tuple(outputs),), len(outputs) - results
    forward.recompile()


def return_views_of_inputs(module: fx.GraphModule) -> None:
    """Take each returned view of an updated input from that input. torch takes it from the tensor of new values.

    That tensor would have to be stored. And with dynamic sizes, torch applies its offset and strides to the input.
    """
    inputs, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    outputs, updates, copies = private.tree_leaves(output.args), _updates(module), _copies(module)
    for position, index in private.aliasing_of_outputs(len(inputs))[1].items():
        if (base := inputs[index]) in updates:
            outputs[position] = _replayed(outputs[position], updates[base], copies.get(base, base)) or outputs[position]
    output.args = (tuple(outputs),)
    module.recompile()


def _replayed(view: fx.Node, old_base: fx.Node, base: fx.Node) -> fx.Node | None:
    """The same view of another base. None if it is no view of `old_base`."""
    if view is old_base:
        return base
    if not (is_view(view) or view.target is operator.getitem):
        return None
    op: Any = view.target
    parent = _replayed(view.all_input_nodes[0], old_base, base)
    return parent and Editor(view, view.graph.output_node()).call(op, parent, *view.args[1:], **view.kwargs)


def drop_whole_slices(module: fx.GraphModule) -> None:
    """With dynamic sizes torch traces each `:` of `cache[:, :, i] = new`, which hides an in-place write."""
    graph = module.graph
    if graph.find_nodes(op="call_function", target=aten.as_strided.default):  # It could tell the storages apart.
        return
    for op, position in ((aten.slice.Tensor, 0), (aten.slice_scatter.default, 1)):
        for node in graph.find_nodes(op="call_function", target=op):
            source = node.args[position]
            if node.args[position + 2 :] != (0, sys.maxsize) or node.kwargs or graph.output_node() in node.users:
                continue
            is_write = source.target is aten.index_put.default and len(source.users) == 1
            old, new = example((source, node))
            if is_view(node) or (is_write and old.dtype == new.dtype and same_layout(old, new)):
                node.replace_all_uses_with(source)
                graph.erase_node(node)
    module.recompile()


def _copies(module: fx.GraphModule) -> dict[fx.Node, fx.Node]:
    """For each input that the graph itself overwrites, the node that does."""
    copies = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {copy.all_input_nodes[0]: copy for copy in copies}


def _updates(forward: fx.GraphModule) -> dict[fx.Node, Any]:
    """For each updated input, its new values. If autograd must see the update, torch makes it after the graph."""
    inputs, outputs = forward.graph.find_nodes(op="placeholder"), private.tree_leaves(forward.graph.output_node().args)
    indices, _ = private.aliasing_of_outputs(len(inputs))
    afterwards = {inputs[index]: new for index, new in zip(indices, outputs, strict=False)}
    return afterwards | {base: copy.args[1] for base, copy in _copies(forward).items()}


def storage_of(node: fx.Node) -> int | None:
    example = node.meta.get("val")
    return (
        private.storage_identity(example) if isinstance(example, Tensor) and example.layout == torch.strided else None
    )
