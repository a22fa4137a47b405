"""Writes to memory in a traced graph.

torch traces a custom operator or Triton kernel that writes to its arguments as one that returns changed copies of them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from solder.frontend import torch_private as private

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
    updated_later = {node.name for node in _updated_inputs(backward)}
    overwritten = {_storage(node) for node in _updated_inputs(forward) if node.name not in updated_later}
    outputs = private.tree_leaves(output.args)
    for position, node in enumerate(outputs[results:], results):
        if overwritten and _storage(node) in overwritten:
            with graph.inserting_before(
                next(later for later in graph.nodes if later > node and later.op != "placeholder")
            ):
                outputs[position] = graph.call_function(aten.clone.default, (node,))
            outputs[position].meta["val"] = node.meta["val"].clone()
        outputs[position].meta["is_saved"] = True
    output.args = (tuple(outputs),)
    forward.recompile()


def _updated_inputs(module: fx.GraphModule) -> list[fx.Node]:
    return [node.all_input_nodes[0] for node in module.graph.find_nodes(op="call_function", target=aten.copy_.default)]


def _storage(node: fx.Node) -> int | None:
    example = node.meta.get("val")
    return (
        private.storage_identity(example) if isinstance(example, Tensor) and example.layout == torch.strided else None
    )
