"""Follows attention's scores and weights through a traced graph."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from solder.frontend.editing import example, is_view
from solder.frontend.recompute import COPIES, PRODUCTS, SCALINGS, elements, is_cheap, tensors
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import is_in_backward

aten = torch.ops.aten


def takes_a_tensor(step: fx.Node) -> bool:
    """Whether a step brings another tensor into the scores, as a mask does."""
    if step.target in PRODUCTS:
        return step.target is aten.baddbmm.default and bool(step.kwargs.get("beta") != 0)
    return len(tensors(step)) > 1


def is_returned(node: fx.Node) -> bool:
    return any(user.op == "output" or (is_view(user) and is_returned(user)) for user in node.users)


def has_other_uses(steps: list[fx.Node], product: fx.Node) -> bool:
    """Whether the forward pass returns or reduces the steps other than by the product. It then stores the scores."""
    stack, seen = list(steps), {*steps, product}
    while stack:
        for user in stack.pop().users:
            if user.op == "output":
                return True
            if user not in seen and not is_in_backward(user) and not _reads_only_the_shape(user):
                if not is_cheap(user):
                    return True
                seen.add(user)
                stack.append(user)
    return False


def _reads_only_the_shape(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    return name.startswith(("new_", "sym_")) or name.endswith("_like")


def scores_of(softmax: fx.Node) -> list[fx.Node]:
    """The elementwise steps to the softmax from products, with those products."""
    found: dict[fx.Node, bool] = {}

    def is_score(node: fx.Node) -> bool:
        if node not in found and elements(node) == elements(softmax):
            found[node] = node.target in PRODUCTS or (is_cheap(node) and sum(map(is_score, tensors(node))) > 0)
        return found.get(node, False)

    is_score(tensors(softmax)[0])
    return [node for node, matches in found.items() if matches]


def _passes_on(node: Any) -> bool:
    """Whether the node only rearranges, converts or scales the elements of its first operand."""
    is_linear = isinstance(node, fx.Node) and (is_view(node) or node.target in COPIES + SCALINGS)
    return is_linear and tensors(node)[:1] == [node.args[0]] and elements(node) == elements(node.args[0])


def way_to_product(node: fx.Node, length: int, stride: int) -> list[fx.Node]:
    """The steps from the weights to a product that sums over the keys, which have this length and stride in `node`."""
    layout = [
        (Sizes.hint(size), Sizes.hint(step))
        for size, step in zip(example(node).shape, example(node).stride(), strict=True)
    ]
    keys = layout.index((length, stride)) - len(layout) if (length, stride) in layout else None
    for user in node.users:
        if user.target in PRODUCTS[:2] and user.args.count(node) == 1 and keys == -1 - user.args.index(node):
            return [node, user]
        if _passes_on(user) and user.args[0] is node and (is_view(user) or keys):
            moved = stride if is_view(user) else Sizes.hint(example(user).stride()[keys])
            if rest := way_to_product(user, length, moved):
                return [node, *rest]
    return []


def way_back(node: Any, start: fx.Node | None = None) -> list[Any]:
    """The node and the steps that pass their operand on to it, the first of them first."""
    return [*way_back(node.args[0], start), node] if node is not start and _passes_on(node) else [node]


def factors_on(way: list[Any]) -> Iterator[object]:
    """What the steps after the first multiply and divide by."""
    for node in way[1:]:
        if node.target in SCALINGS:
            other = way_back(node.args[1])
            factors = [other[0], *factors_on(other)]
            yield from factors if node.target in SCALINGS[:2] else [("divisor", *factors)]
