"""Finds the work that treats each row of a matmul's result alone, as a cross entropy and its gradient do.

Each value in it is a matrix with the matmul's rows, in any shape that keeps their order. It is *wide* if it has the
matmul's columns, and *narrow* if it has one.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.editing import example, is_pointwise, is_view
from solder.frontend.recompute import COPIES, elements, is_cheap
from solder.frontend.tangents import is_tangent

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.alias.default)
REDUCTIONS = (aten.amax.default, aten.sum.dim_IntList)
_CONSTANTS = (aten.scalar_tensor.default, aten.full.default)


@dataclass
class RowWork:
    logits: fx.Node
    nodes: list[fx.Node]
    """In the graph's order."""
    losses: list[fx.Node]
    """The narrow values that the rest of the graph uses."""
    gradients: list[fx.Node]
    """The matmuls and the sums over rows that take the gradient of the logits."""
    place: fx.Node
    """The first node that uses any of those."""
    hoisted: list[fx.Node]
    """The nodes from `place` on that the work needs, the loss's gradient among them."""


def find_row_work(logits: fx.Node) -> RowWork | None:
    """None unless all of it could run at once in the forward pass, with 1 for the gradient of a scalar loss."""
    graph, members = logits.graph, _members(logits)
    from_tangent = _descendants(*filter(is_tangent, graph.nodes))
    losses, gradients = [], []
    for node in (node for node in graph.nodes if node in members):
        users = [user for user in node.users if user not in members]
        if len(users) < len(node.users) and not _has_rows(node, logits):
            return None  # A reduction that dropped its dimension, and is broadcast along the columns.
        if users and node not in from_tangent and elements(node) == len(example(logits)):
            losses.append(node)
            continue
        for user in users:
            takers = list(user.users) if user.target is aten.t.default else [user]
            if node not in from_tangent or not all(_takes_gradient(one, node, logits) for one in takers):
                return None
            gradients += takers
    if not losses:
        return None
    place = min(user for node in losses for user in node.users if user not in members)
    if any(node <= place for node in from_tangent if not is_tangent(node)):
        return None
    inside = {*members, *gradients, *(user for node in members - {*losses} for user in node.users)}
    needed = _ancestors_from(place, inside)
    tangents = [node for node in needed if is_tangent(node)]
    hoisted = sorted(node for node in needed - inside if node >= place or node in tangents)
    longest = max(example(logits).shape)
    if not all(node in tangents or _is_light(node, longest) for node in hoisted):
        return None
    if not _descendants(logits).isdisjoint(hoisted) or len(tangents) > 1 or any(example(one).dim() for one in tangents):
        return None
    if not all(_is_linear(node, from_tangent) for node in from_tangent & {*inside, *hoisted} - {*tangents}):
        return None
    return RowWork(logits, sorted(members), losses, gradients, place, hoisted)


def _members(logits: fx.Node) -> set[fx.Node]:
    found, stack = {logits}, [logits]
    while stack:
        node = stack.pop()
        users = node.users if _has_rows(node, logits) else ()
        wide = (item for item in node.all_input_nodes if node is not logits and elements(item) == elements(logits))
        for other in (*users, *wide):
            if other not in found and _is_by_rows(other, logits):
                found.add(other)
                stack.append(other)
    return found


def _has_rows(node: object, logits: fx.Node) -> bool:
    x, (rows, columns) = example(node), example(logits).shape
    if not isinstance(x, Tensor) or x.dim() < 2 or not all(isinstance(size, int) for size in x.shape):
        return False
    return math.prod(x.shape[:-1]) == rows and x.shape[-1] in (1, columns)


def _is_by_rows(node: fx.Node, logits: fx.Node) -> bool:
    if node.target in (*REDUCTIONS, aten.gather.default):
        dims = [node.args[1]] if node.target is aten.gather.default else list(example(node.args[1]) or ())
        if not _has_rows(node.args[0], logits) or dims not in ([-1], [example(node.args[0]).dim() - 1]):
            return False
        *rows, columns = example(node.args[0]).shape
        return node.target in REDUCTIONS or (columns > 1 and example(node).shape == (*rows, 1))
    if node.target in RESHAPES:
        return _has_rows(node, logits) and _has_rows(node.args[0], logits)
    is_elementwise = is_pointwise(node) or node.target in (*COPIES, aten.expand.default)
    return is_elementwise and _is_pure(node) and _has_rows(node, logits)


def _takes_gradient(node: fx.Node, gradient: fx.Node, logits: fx.Node) -> bool:
    if node.target is aten.sum.dim_IntList:
        return node.args[:2] == (gradient, list(range(example(gradient).dim() - 1)))
    if node.target is not aten.mm.default:
        return False
    left, right = node.all_input_nodes[0], node.all_input_nodes[-1]
    other = left if right is gradient else right
    is_operand = gradient in (left, right) or (left.target is aten.t.default and left.args[0] is gradient)
    return is_operand and other not in _descendants(logits)


def _is_light(node: fx.Node, most: int) -> bool:
    return _is_pure(node) and (is_cheap(node) or 0 < elements(node) <= most) and "recompute" not in node.meta


def _is_pure(node: fx.Node) -> bool:
    op: Any = node.target
    is_aten = getattr(op, "namespace", None) in ("aten", "prims")
    return is_aten and torch.Tag.nondeterministic_seeded not in op.tags and not node.is_impure()


def _is_linear(node: fx.Node, from_tangent: set[fx.Node]) -> bool:
    """Whether the value is in proportion to the loss's gradient. A hook may clip it, and fp16 needs it scaled."""
    varies = [isinstance(item, fx.Node) and item in from_tangent for item in node.args]
    if example(node).dtype not in (torch.bfloat16, torch.float32, torch.float64):
        return False
    if node.target in (aten.mul.Tensor, aten.mul.Scalar, aten.mm.default):
        return sum(varies) == 1
    if node.target in (aten.add.Tensor, aten.sub.Tensor):
        return all(varies)
    if node.target is aten.where.self:
        return all(one or _is_zero(item) for one, item in zip(varies[1:], node.args[1:], strict=True))
    if node.target is aten.masked_fill.Scalar:
        return bool(node.args[2] == 0)
    unary = (*COPIES, aten.neg.default, aten.sum.dim_IntList, aten.div.Tensor, aten.div.Scalar)
    return (is_view(node) or node.target in unary) and not any(varies[1:])


def _is_zero(node: object) -> bool:
    return isinstance(node, fx.Node) and node.target in _CONSTANTS and bool(node.args[-1] == 0)


def _descendants(*roots: fx.Node) -> set[fx.Node]:
    found, stack = set(roots), list(roots)
    while stack:
        fresh = stack.pop().users.keys() - found
        found |= fresh
        stack += fresh
    return found


def _ancestors_from(place: fx.Node, roots: set[fx.Node]) -> set[fx.Node]:
    """What the roots are computed from, not followed further than to the nodes before `place`."""
    found, stack = set(roots), list(roots)
    while stack:
        fresh = set(stack.pop().all_input_nodes) - found
        found |= fresh
        stack += (node for node in fresh if node >= place)
    return found
