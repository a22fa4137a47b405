"""Spares the backward pass the gradients of large results that the loss does not use, such as the logits beside it.

Autograd would fill a tensor with zeros for each, for the backward pass to read and add. Here it passes None.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from solder.frontend import torch_private as private
from solder.frontend.editing import has_known_sizes, is_pointwise
from solder.frontend.recompute import elements
from solder.frontend.sizes import Sizes

MIN_BYTES = 32 << 20


def is_tangent(node: fx.Node) -> bool:
    """Whether this is the gradient of one of the forward pass's results."""
    return node.op == "placeholder" and node.name.startswith("tangents")


def mark_optional(backward: fx.GraphModule, captured: fx.GraphModule) -> None:
    """Lowering then takes None for each gradient. Kernels skip the loads of a *masked* one, and others become zeros."""
    if _returns_loss_and_more(captured):
        for node in filter(is_tangent, backward.graph.nodes):
            node.meta["is_optional"] = True
            node.meta["is_masked"] = elements(node) > 1 and all(map(is_pointwise, node.users))


def without_zero_filling(forward: Callable[..., Any], captured: fx.GraphModule) -> Callable[..., Any]:
    if not _returns_loss_and_more(captured):
        return forward

    def call(*args: Any) -> Any:
        first = private.next_autograd_number()
        results = forward(*args)
        if not private.traces_autograd():  # torch cannot trace a gradient that is None.
            for result in results:
                if isinstance(result, Tensor) and private.is_compiled_since(result.grad_fn, first):
                    result.grad_fn.set_materialize_grads(False)  # type: ignore[union-attr]
        return results

    return call


def _returns_loss_and_more(captured: fx.GraphModule) -> bool:
    """A scalar and something large, both with gradients, and nothing whose zeros would be more than a plain tensor."""
    results, inputs = captured.graph.output_node().all_input_nodes, captured.graph.find_nodes(op="placeholder")
    trained = _with_gradients(results)
    is_large = any(Sizes.hint(x.numel()) * x.itemsize >= MIN_BYTES for x in trained if has_known_sizes(x))
    return is_large and any(x.dim() == 0 for x in trained) and all(map(_is_plain, trained + _with_gradients(inputs)))


def _with_gradients(nodes: list[fx.Node]) -> list[Tensor]:
    examples = private.tree_leaves([node.meta.get("example_value") for node in nodes])
    return [x for x in examples if isinstance(x, Tensor) and x.requires_grad]


def _is_plain(x: Tensor) -> bool:
    return has_known_sizes(x) and not (x.is_complex() or x.is_neg() or hasattr(x, "__tensor_flatten__"))
