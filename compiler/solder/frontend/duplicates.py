"""Merges equal calls of a joint graph, so that the partitioner saves each value once.

torch's own pass for this takes half a second to import, and its list of random operations is incomplete.
"""

from collections.abc import Container
from typing import Any

from torch import fx

from solder.frontend import torch_private as private
from solder.frontend.mutation import storage_of


def merge_duplicates(module: fx.GraphModule, random: Container[fx.Node]) -> None:
    graph = module.graph
    graph.eliminate_dead_code()
    # Two results must not come to share their memory.
    returned = set(map(storage_of, graph.output_node().all_input_nodes)) - {None}
    first: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        if node.op != "call_function" or isinstance(node.target, private.HigherOrderOperator):
            continue
        if private.is_mutable(node.target):
            first.clear()
        elif node not in random and storage_of(node) not in returned and not _is_allocation(node):
            earlier = first.setdefault((node.target, _hashable(node.args), _hashable(node.kwargs)), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def _is_allocation(node: fx.Node) -> bool:
    return isinstance(node.target, private.OpOverload) and "empty" in node.target.__name__


def _hashable(argument: Any) -> Any:
    """Numbers compare by their text, which tells 1 from 1.0 and 0.0 from -0.0."""
    if isinstance(argument, list | tuple):
        return tuple(map(_hashable, argument))
    if isinstance(argument, dict):
        return tuple(map(_hashable, argument.items()))
    return argument if isinstance(argument, fx.Node) else repr(argument)
