"""The softmax of a forward pass, in forms that one loop over the keys can compute."""

import math
from collections.abc import Sequence

import torch

from solder.attention.arithmetic import are_gated, factors, may_be_a_mask, score_dependent, without_scale
from solder.attention.find import Attention
from solder.ir.effects import Store
from solder.ir.index import ONE, Var
from solder.ir.memory import Buffer, View, dense_buffer
from solder.ir.node import find, replace_nodes
from solder.ir.program import Kernel
from solder.ir.values import Apply, Cast, Dot, Reduce, Value, apply, index_value, load, where
from solder.lower.activations import LOG2_E

_LEAST = torch.finfo(torch.float32).min


def temporary(name: str, beside: Buffer, axes: Sequence[Var]) -> View:
    return dense_buffer(name, torch.float32, beside.device, tuple(axis.size for axis in axes), range(len(axes))).whole


def _weighted_sums(roots: Sequence[Store], keys: Var) -> list[Dot]:
    return [dot for dot in find(Dot, roots) if keys in dot.over]


def suits_no_shift(attention: Attention) -> bool:
    """Whether 0 may stand in for the rows' maximum, and the exponentials are then likely to stay in range."""
    match [left for dot in _weighted_sums(attention.stores, attention.keys) for left, _ in dot.products]:
        case [Cast(dtype=torch.bfloat16, operand=weights)] if not are_gated(weights, attention.keys):
            pass  # bf16 has fp32's range, and the sum can be made of the same rounded weights.
        case _:
            return False
    dependent = score_dependent([attention.score])
    sums = (node for node in find(Apply, [attention.score]) if node in dependent and node.op in ("add", "sub"))
    terms = (term for node in sums for term in node.operands if term not in dependent and term.free)
    # A mask leaves the scores that count as they are. A bias, as in ALiBi, can move them by thousands.
    only_masks = all(map(may_be_a_mask, terms))
    peak, total = find(Reduce, attention.stores)
    cancels = all(_shift_cancels(store.value, peak, total) for store in attention.stores)
    return only_masks and cancels


def _shift_cancels(value: Value, peak: Reduce, total: Reduce) -> bool:
    """It does in the quotient of two sums, and in the logsumexp."""
    if not find(Reduce, [value]):
        return True
    _, above, below = factors(value)
    match [one for one in above if find(Reduce, [one])], [one for one in below if find(Reduce, [one])]:
        case [Dot()], [divisor] if divisor in (total, where(total.eq(0), 1, total)):
            return True
    match value:
        case Apply(op="add", operands=(shift, log)) if log is apply("log", total):
            match shift:
                case Apply(op="sub", operands=(first, other)) if first is peak:  # What rounding it loses.
                    return _shift_cancels(other, peak, total)
            return shift is peak
        case Apply(operands=operands):
            return all(_shift_cancels(one, peak, total) for one in operands)
    return isinstance(value, Cast) and _shift_cancels(value.operand, peak, total)


def online(attention: Attention, part: Var, optimistic: bool) -> tuple[Store, ...]:
    """The stores with a softmax that can be rescaled: its shift is finite even while a row is wholly masked."""
    old_peak, old_total = find(Reduce, attention.stores)
    score, scale = without_scale(attention.score)
    if part.size is not ONE:
        score = where(apply("is_dealt", index_value(part.index, torch.int32)), score, -math.inf)
    peak = Reduce(score.dtype, "maximum", score)
    # A fused multiply-add would save an instruction, but overflow for huge scores.
    term = apply("fast_exp2", (score - apply("maximum", peak, _LEAST)) * (scale * LOG2_E))

    def rewritten(store: Store) -> Store:
        total: Value = Reduce(score.dtype, "add", term)
        if optimistic and _weighted_sums([store], attention.keys):
            # Unshifted, even the largest weight is rounded. The weights that are multiplied must still add up to 1.
            total = Reduce(score.dtype, "add", term.to(torch.bfloat16).widened())
        if attention.shift is old_peak:  # The program subtracts -inf from -inf.
            total = where(total.eq(0), math.nan, total)
        return replace_nodes([store], {attention.exponential: term, old_peak: peak * scale, old_total: total})[0]

    return tuple(map(rewritten, attention.stores))


def split(
    attention: Attention, stores: Sequence[Store], part: Var, name: str
) -> tuple[tuple[Store, ...], list[Kernel]]:
    """The stores of each part's sums and maximum, and kernels that combine those as the loop combines its blocks."""
    peak, total = find(Reduce, stores)
    sums = [total, *_weighted_sums(stores, attention.keys)]
    row = tuple(axis for axis in (*attention.batch, attention.queries) if axis.size is not ONE)
    each = Var(part.size, "r", True)
    partial_stores, parts = [], {}
    for number, value in enumerate([peak, *sums]):
        head = [axis for axis in value.free if axis not in (part, *attention.batch, attention.queries)]
        view = temporary(f"{name}_{number}", stores[0].view.buffer, (*row, part, *head))
        partial_stores.append(Store(view, tuple(axis.index for axis in (*row, part, *head)), value))
        parts[value] = load(view, [axis.index for axis in (*row, each, *head)])

    highest = Reduce(peak.dtype, "maximum", parts[peak])
    (shrink,) = replace_nodes([total.body], {peak.body: parts[peak], peak: highest})
    combined = {peak: highest, **{one: Reduce(one.dtype, "add", parts[one] * shrink) for one in sums}}
    kernels = []
    for store in replace_nodes(stores, combined):
        head = [axis for axis in store.address.free if axis not in row]
        kernels.append(Kernel((*row, *head), (each,), (store,), attention.origins[-1:]))
    return tuple(partial_stores), kernels
