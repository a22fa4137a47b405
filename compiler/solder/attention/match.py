"""Recognises a matmul one of whose operands is made from exponentials of scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from solder.attention.arithmetic import are_gated, factors, multiplied, normalised, score_dependent, streaming_along
from solder.attention.expand import Expansion, Producers, head_axis, narrowest
from solder.ir.dtypes import HALVES
from solder.ir.effects import Store, flatten
from solder.ir.index import ONE, Index, Var
from solder.ir.memory import Buffer
from solder.ir.node import find, replace_node
from solder.ir.program import Matmul
from solder.ir.values import Apply, Const, Dot, Load, Reduce, Value, const, substitute


@dataclass(frozen=True)
class Match:
    """One matmul, written out over the batch, the queries and the keys."""

    matmul: Matmul
    batch: tuple[Var, ...]
    queries: Var
    keys: Var
    exponential: Value
    """`exp(score - shift)`, where the shift is the same for all keys."""
    result: Store
    intermediates: Mapping[Buffer, Store]
    one_pass: bool
    """The softmax can be computed online, together with the product."""


def match_matmul(matmul: Matmul, producers: Producers) -> Match | None:
    if len(matmul.kernel.reduced) != 1 or matmul.products[0][0].dtype not in (*HALVES, torch.float32):
        return None
    for side, view in enumerate(matmul.products[0]):
        if view.buffer in producers.exponentiated and view.numel in producers.product_sizes[view.buffer]:
            for online in (True, False):
                if found := _match(matmul, side, producers, online):
                    return found
    return None


def _match(matmul: Matmul, side: int, producers: Producers, online: bool) -> Match | None:
    *outer, left, right = matmul.kernel.axes
    kept, across = (right, left) if side else (left, right)
    (summed,) = matmul.kernel.reduced
    if not (head := head_axis(across.size)):
        return None
    batch = tuple(Var(axis.size, "b", False) for axis in outer if axis.size is not ONE)
    rows, columns = Var(kept.size, "m", False), Var(summed.size, "n", True)
    renamed = {kept: rows.index, summed: columns.index, across: head.index}
    (result,) = substitute(matmul.kernel.stores, renamed | {axis: one.index for axis in outer for one in batch})
    (dot,) = find(Dot, [result])
    weights, values = dot.products[0][side], dot.products[0][1 - side]
    if not (isinstance(values, Load) and values.free >= {columns, head}):
        return None
    values = producers.operand(values, columns, head)

    expansion = Expansion(producers, rows, columns, matmul.products[0][side].numel, online)
    weights = expansion.expand(weights)
    expansion.follow_statistics()
    stores = list(expansion.stores.values())
    weights, *stored = normalised([weights, *(store.value for store in stores)], values.dtype in HALVES)
    exponentials = [node for node in find(Apply, [weights]) if node.op == "fast_exp" and find(Dot, [node])]
    if not exponentials or weights.dtype != torch.float32:
        return None
    exponential = exponentials[-1]
    _, shift = score_and_shift(exponential)
    if not (shift.free or find(Reduce, [shift])):
        return None
    one_pass = online and _can_be_rescaled(weights, columns, exponential)
    # In the output that training saves, the rounding of a gate would not cancel, as that of the exponential does.
    precise = result.view.buffer in producers.unrounded and are_gated(weights, columns)
    total = _weighted_sum(weights, values, columns, one_pass, precise)
    (result,) = replace_node([result], dot, total)
    stores = [store.replace(value=value.to(store.view.dtype)) for store, value in zip(stores, stored, strict=True)]

    queries, keys, swap = rows, columns, dict[Var, Index]()
    if columns in shift.free:  # The gradients of keys and values are sums over the queries.
        queries, keys = Var(columns.size, "m", False), Var(rows.size, "n", True)
        swap = {columns: queries.index, rows: keys.index}
    if shift.free >= {rows, columns} or (online and not _is_softmax(exponential, [result, *stores])):
        return None
    # Flat, so that the matmuls of one pass agree whichever views they read through.
    (exponential,) = flatten(streaming_along(substitute([exponential], swap), keys))
    result, *stores = flatten(streaming_along(substitute([result, *stores], swap), keys))
    return Match(
        matmul, batch, queries, keys, exponential, result, dict(zip(expansion.stores, stores, strict=True)), one_pass
    )


def score_and_shift(exponential: Value) -> tuple[Value, Value]:
    match exponential:
        case Apply(operands=(Apply(op="sub", operands=(score, shift)),)):
            return score, shift
    return exponential, const(0, exponential.dtype)


def _is_softmax(exponential: Value, stores: list[Store]) -> bool:
    """Whether the shift is the maximum, and the only other reduction is the sum of the exponentials."""
    score, shift = score_and_shift(exponential)
    peak = Reduce(torch.float32, "maximum", score)
    match shift:
        case Apply(op="maximum", operands=(limited, Const() as floor)) if floor.number < -1e38:
            shift = limited
    return shift is peak and set(find(Reduce, stores)) == {peak, Reduce(torch.float32, "add", exponential)}


def _can_be_rescaled(weights: Value, keys: Var, exponential: Value) -> bool:
    """Whether the weights are the exponential times factors that are the same for all keys or ignore the scores."""
    _, above, below = factors(weights)
    dependent = score_dependent([weights])
    return [[one for one in side if keys in one.free and one in dependent] for side in (above, below)] == [
        [exponential],
        [],
    ]


def _weighted_sum(weights: Value, values: Value, axis: Var, one_pass: bool, precise: bool) -> Value:
    """The product, with its constant factor outside the loop, and in one pass all that is the same for every key.

    If `precise`, each weight is multiplied as a sum of two 16-bit numbers.
    """
    constant, above, below = factors(weights)
    inside = [[one for one in side if axis in one.free or not one_pass] for side in (above, below)]
    weights = multiplied(*inside)
    parts = 2 if precise and values.dtype in HALVES else 1
    if values.dtype not in HALVES and narrowest(values).dtype == torch.bfloat16:
        values, parts = narrowest(values), 3  # Three bf16 numbers add up to any fp32 one.
    products = []
    for _ in range(parts):
        products.append((weights.to(values.dtype), values))
        weights -= weights.to(values.dtype).widened()
    total = Dot(torch.float32, tuple(products), (axis,) * len(products))
    outside = ([one for one in side if one not in inner] for side, inner in zip((above, below), inside, strict=True))
    return total * multiplied(*outside) * constant
