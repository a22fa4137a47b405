"""Groups of operations that are lowered as one."""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def mm_plus_mm(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.mm(a, b) + torch.mm(c, d)


def match_mm_plus_mm(graph: fx.Graph) -> None:
    """Make one node of each `a @ b + c @ d` whose products nothing else uses."""
    for add in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        terms: list[Any] = list(add.args)
        if add.kwargs or terms[0] is terms[1] or not all(map(_has_one_user, terms)):
            continue
        # A batch of rows is multiplied as one matrix, and gets its shape back afterwards.
        products = [term.args[0] if term.target in _RESHAPES else term for term in terms]
        if not all(_has_one_user(product) and _is_float_mm(product) for product in products):
            continue
        if _layout(products[0]) != _layout(products[1]) or any(_layout(term) != _layout(add) for term in terms):
            continue
        # The first term's nodes take the sum's place.
        for node in dict.fromkeys([products[0], terms[0]]):
            add.prepend(node)
        products[0].target, products[0].args = mm_plus_mm, products[0].args + products[1].args
        add.replace_all_uses_with(terms[0])
        for node in dict.fromkeys([add, terms[1], products[1]]):
            graph.erase_node(node)


def _has_one_user(node: object) -> bool:
    return isinstance(node, fx.Node) and len(node.users) == 1


def _is_float_mm(node: fx.Node) -> bool:
    return node.target is aten.mm.default and node.meta["val"].dtype in (torch.float16, torch.bfloat16, torch.float32)


def _layout(node: fx.Node) -> str:
    """As text, because comparing symbolic sizes would guard on them."""
    example = node.meta["val"]
    return str((example.dtype, example.shape, example.stride()))
