"""Simplifies the routing of a mixture of experts: a sort of the chosen experts, and moves of rows by its order.

It uses two facts that the operations themselves do not show. The indices from `topk` are below the number of experts,
and those from `sort` are a permutation. A scatter by a permutation is a gather by its inverse, and needs no atomics.
"""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from solder.frontend.editing import Editor, example, has_known_sizes, is_view, same_layout
from solder.frontend.recompute import elements
from solder.frontend.torch_private import OpOverload

aten = torch.ops.aten
_SORTS = (aten.sort.default, aten.sort.stable)
_RESHAPES = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.alias.default,
    aten.unsqueeze.default,
    aten.clone.default,
)
_INDEX = aten._unsafe_index.Tensor
_INTEGERS = (torch.int32, torch.int64)
_MAX_PAIRWISE_LENGTH = 2048
_MAX_COMPARISONS = 1 << 24  # Past this, the library's radix sort and histogram do less work.
_MAX_BINS = 2048  # With more, fp32 may round an integer into the next bin.


@torch.library.custom_op("solder::invert_permutation", mutates_args=())
def _invert(order: Tensor) -> Tensor:
    return order.argsort()


_invert.register_fake(lambda order: order.new_empty(order.shape))
INVERT = torch.ops.solder.invert_permutation.default


class _Order(NamedTuple):
    """Indices that are a permutation, floor-divided by `repeats`."""

    inverse: fx.Node
    repeats: int = 1


def simplify_routing(module: fx.GraphModule) -> None:
    orders: dict[fx.Node, _Order] = {}
    sorts = [node for node in module.graph.nodes if _sorts_a_vector(node)]
    if not sorts:
        return
    for sort in sorts:
        orders |= _sorted_by_counting(sort) or _with_inverse(sort)
    for node in list(module.graph.nodes):
        if has_known_sizes(example(node)) and (simpler := _simplified(node, orders)):
            node.replace_all_uses_with(simpler)
    module.graph.eliminate_dead_code()
    module.recompile()


def _sorts_a_vector(node: fx.Node) -> bool:
    x = example(node.args[0]) if node.target in _SORTS else None
    return has_known_sizes(x) and example(node)[0].dim() == 1


def _results(sort: fx.Node, position: int) -> list[fx.Node]:
    return [user for user in sort.users if user.args[1] == position]


def _with_inverse(sort: fx.Node) -> dict[fx.Node, _Order]:
    return {order: _Order(Editor(order, order.next).call(INVERT, order)) for order in _results(sort, 1)}


def _sorted_by_counting(sort: Any) -> dict[fx.Node, _Order]:
    """Replaces a rising sort of small integers. Each one's rank is the count of those that come before it."""
    keys, editor = sort.args[0], Editor(sort, sort)
    call, limit, (length,) = editor.call, _limit(keys), example(keys).shape
    is_descending = any(sort.args[2:]) or sort.kwargs.get("descending")
    if not limit or is_descending or limit * elements(keys) > _MAX_COMPARISONS:
        return {}
    if isinstance(length, int) and length <= _MAX_PAIRWISE_LENGTH:
        distinct = call(aten.add.Tensor, _arange(editor, length, keys), keys, alpha=length)
        precedes = call(aten.lt.Tensor, distinct, call(aten.unsqueeze.default, distinct, 1))
        rank = call(aten.sum.dim_IntList, precedes, [1])
    else:
        so_far = call(aten.cumsum.default, _equals_each(editor, keys, limit), 1, dtype=torch.int32)
        counts = call(aten.select.int, so_far, 1, -1)
        smaller = call(aten.sub.Tensor, call(aten.cumsum.default, counts, 0), counts)
        positions = _arange(editor, editor.sizes(keys)[0], keys)
        earlier = call(aten.sub.Tensor, call(_INDEX, so_far, [keys, positions]), 1)
        rank = call(aten.add.Tensor, call(_INDEX, smaller, [keys]), earlier)
    order = call(INVERT, rank)
    for position, result in enumerate((call(_INDEX, keys, [order]), order)):
        for old in _results(sort, position):
            old.replace_all_uses_with(result)
    return {order: _Order(rank)}


def _simplified(node: Any, orders: dict[fx.Node, _Order]) -> fx.Node | None:
    """What replaces the node, if anything. New facts go into `orders`."""
    editor, op = Editor(node, node), node.target
    if op is aten.floor_divide.default and (order := orders.get(node.args[0])):
        if type(divisor := node.args[1]) is int and divisor > 0:
            orders[node] = _Order(order.inverse, order.repeats * divisor)
    elif op is aten.index.Tensor and _order_of_rows(node, orders):
        return editor.call(_INDEX, *node.args, result=example(node))
    elif op is aten.index_put.default and (order := _order_of_rows(node, orders)):
        return _as_gather(editor, node, order, orders)
    elif op is aten.histc.default:
        return _counted(editor, node, orders)
    elif op is aten.masked_fill.Scalar and _is_never_true(node.args[1]) and _can_replace(node.args[0], node):
        unfilled: fx.Node = node.args[0]
        return unfilled
    return None


def _order_of_rows(node: Any, orders: dict[fx.Node, _Order]) -> _Order | None:
    """The node's one index, if it names each row of the operand equally often."""
    x, indices = node.args[:2]
    order = orders.get(indices[0]) if len(indices) == 1 else None
    if not order or not has_known_sizes(example(x)):
        return None
    # Compared as text, because comparing symbols would guard on them.
    return order if str(example(x).shape[0] * order.repeats) == str(example(indices[0]).shape[0]) else None


def _as_gather(editor: Editor, scatter: Any, order: _Order, orders: dict[fx.Node, _Order]) -> fx.Node | None:
    call, (base, (index,), values, *accumulates) = editor.call, scatter.args
    wanted, given = example(scatter), example(values)
    if (given.dtype, given.device) != (wanted.dtype, wanted.device) or wanted.dtype == torch.bool:
        return None
    if [*map(str, given.shape)] != [*map(str, (example(index).shape[0], *wanted.shape[1:]))]:
        return None
    if not any(accumulates) and order.repeats > 1:
        return None
    if not any(accumulates) and values.target is aten.arange.default and given.dtype == torch.int64:
        inverse = call(aten.clone.default, order.inverse)
        orders[inverse] = _Order(index)
        return inverse
    rows = call(_INDEX, values, [order.inverse])
    if order.repeats > 1:
        count, *rest = editor.sizes(base)
        rows = call(aten.sum.dim_IntList, editor.reshape(rows, [count, order.repeats, *rest]), [1], dtype=given.dtype)
    return editor.laid_out_like(call(aten.add.Tensor, base, rows) if any(accumulates) else rows, wanted)


def _counted(editor: Editor, histogram: Any, orders: dict[fx.Node, _Order]) -> fx.Node | None:
    """A histogram with one bin for each integer from 0 on."""
    keys, bins = histogram.args[0], example(histogram).shape[0]
    if type(bins) is not int or not 1 < bins <= _MAX_BINS or histogram.args[2:] != (0, bins - 1):
        return None
    if keys.target is aten._to_copy.default and example(keys).dtype in (torch.int32, torch.float32):
        # A cast to int32 might wrap a large integer into a bin.
        keys = keys.args[0] if _limit(keys.args[0]) or example(keys).is_floating_point() else keys
    if keys.target is _INDEX and (order := _order_of_rows(keys, orders)) and order.repeats == 1:
        keys = keys.args[0]  # The count need not wait for the sort.
    x, wanted = example(keys), example(histogram)
    if x.dtype not in _INTEGERS or x.dim() != 1 or x.device != wanted.device or not has_known_sizes(x):
        return None
    if bins * elements(keys) > _MAX_COMPARISONS:
        return None
    return editor.call(aten.sum.dim_IntList, _equals_each(editor, keys, bins), [1], dtype=wanted.dtype)


def _limit(node: Any) -> int | None:
    """A number that the integers are below, if they are also at least 0."""
    if node.target in (*_RESHAPES, _INDEX):
        return _limit(node.args[0])
    if node.target is not operator.getitem or node.args[1] != 1 or node.args[0].target is not aten.topk.default:
        return None
    scores, _, *settings = node.args[0].args
    dim = settings[0] if settings else -1
    size = example(scores).shape[dim] if example(scores).dim() else 1
    return size if isinstance(size, int) else None


def _is_never_true(mask: Any) -> bool:
    if mask.target in _RESHAPES:
        return _is_never_true(mask.args[0])
    limit = _limit(mask.args[0]) if mask.target is aten.ge.Scalar else None
    return limit is not None and type(mask.args[1]) is int and limit <= mask.args[1]


def _can_replace(x: fx.Node, copy: fx.Node) -> bool:
    """Whether nothing else sees the memory of `x`, and it has the copy's layout."""
    is_fresh = isinstance(x.target, OpOverload) and not is_view(x) and not x.is_impure() and len(x.users) == 1
    return is_fresh and str(example(x).shape) == str(example(copy).shape) and same_layout(example(x), example(copy))


def _arange(editor: Editor, length: fx.Node | int, like: fx.Node) -> fx.Node:
    result = example(like).new_empty(example(length), dtype=torch.int64)
    return editor.call(aten.arange.default, length, device=result.device, result=result)


def _equals_each(editor: Editor, keys: fx.Node, count: int) -> fx.Node:
    """A row for each integer below `count`, which marks the keys that equal it."""
    return editor.call(aten.eq.Tensor, keys, editor.call(aten.unsqueeze.default, _arange(editor, count, keys), 1))
