"""Finds the saved tensors that the backward pass may overwrite, as a loss's gradient does its logits."""

from torch import fx

from solder.frontend.editing import example
from solder.frontend.mutation import storage_of
from solder.frontend.recompute import elements
from solder.frontend.torch_private import tree_leaves

# With less, the memory is not worth the time on the host.
MIN_BYTES = 32 << 20


def mark_donated(forward: fx.GraphModule, backward: fx.GraphModule, results: int) -> None:
    """Only what the caller never sees. Another stream may still read a tensor that the caller has dropped."""
    outputs = tree_leaves(forward.graph.output_node().args)
    seen = (*forward.graph.find_nodes(op="placeholder"), *outputs[:results])
    exposed = {None, *(storage_of(node) for node in seen if isinstance(node, fx.Node))}
    private = {node.name for node in outputs[results:] if storage_of(node) not in exposed}
    for node in backward.graph.find_nodes(op="placeholder"):
        if node.name in private and elements(node) * example(node).itemsize >= MIN_BYTES:
            node.meta["is_donated"] = True
