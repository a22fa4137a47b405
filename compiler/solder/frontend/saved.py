"""Keeps the backward pass from reading what the caller has overwritten.

It may recompute from an input or a result that eager would not have saved, and which the caller is free to change.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import fx

from solder.frontend import torch_private as private
from solder.frontend.mutation import storage_of


def read_by_backward(joint: fx.GraphModule) -> set[int | None]:
    """Before the graph is partitioned, these storages include just what eager saves of the forward pass."""
    backward = filter(private.is_in_backward, joint.graph.nodes)
    return {storage_of(source) for node in backward for source in node.all_input_nodes}


def guard_saved(
    runner: Callable[[list[Any]], Sequence[Any]],
    forward: fx.GraphModule,
    results: int,
    saved_by_eager: set[int | None],
    always_copy: bool,
) -> Callable[[list[Any]], Sequence[Any]]:
    """Gives a result the version counter of the saved tensor whose memory it shares, so that autograd sees a write.

    Under saved-tensor hooks autograd checks no versions, so what eager would not have saved is copied.
    """
    nodes = private.tree_leaves(forward.graph.output_node().args)
    storages = [storage_of(node) if isinstance(node, fx.Node) else None for node in nodes]
    inputs = set(map(storage_of, forward.graph.find_nodes(op="placeholder")))
    saved = {position: storage for position, storage in enumerate(storages) if position >= results and storage}
    exposed = {*inputs, *storages[:results]} - saved_by_eager
    borrowed = [position for position, storage in saved.items() if storage in exposed]
    owners = {storage: position for position, storage in saved.items() if storage not in inputs}
    pairs = [(position, owners[storage]) for position, storage in enumerate(storages[:results]) if storage in owners]
    views = private.take_over_unsafe_views()
    if not (views or pairs or borrowed):
        return runner
    return partial(_run_guarded, runner, views, pairs, borrowed, always_copy)  # A closure could not be stored.


def _run_guarded(
    runner: Callable[[list[Any]], Sequence[Any]],
    views: list[int],
    pairs: list[tuple[int, int]],
    borrowed: list[int],
    always_copy: bool,
    args: list[Any],
) -> Sequence[Any]:
    outputs = list(runner(args))
    for position in views:  # Autograd refuses to update a view that the graph made.
        outputs[position] = outputs[position].detach()
    for position, owner in pairs:
        result, kept = outputs[position], outputs[owner]
        # The examples do not show a copy that a rewrite of the graph has put in between.
        if result is not kept and private.storage_identity(result) == private.storage_identity(kept):
            outputs[position] = kept.detach()
            outputs[position].data = result  # This replaces all but the version counter.
    if borrowed and (always_copy or private.has_saved_tensor_hooks()):
        for position in borrowed:
            outputs[position] = outputs[position].clone()
    return outputs
