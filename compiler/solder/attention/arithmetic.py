"""The arithmetic on scores. They stay in fp32, and each instruction counts, as there are so many."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import torch

from solder.attention.expand import EXPONENTIALS
from solder.ir.dtypes import HALVES, INTEGERS
from solder.ir.index import Var
from solder.ir.node import Lookup, N, Node, find, rewrite, walk
from solder.ir.values import Apply, Cast, Const, Dot, Load, Reduce, Value, apply, const, where
from solder.lower.activations import LOG2_E, half_tanh
from solder.lower.pointwise import absolute
from solder.schedule.exact import divided_as_indices
from solder.schedule.narrow import magnitude
from solder.schedule.ranges import whole_ranges

FAINT = -1024.0
"""A term that is added to the scores is taken for a mask from here down."""


def score_dependent(roots: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in walk(roots):
        if isinstance(node, Dot) or not found.isdisjoint(node.children):
            found.add(node)
    return found


def normalised(roots: Iterable[N], approximate: bool) -> tuple[N, ...]:
    """Without eager's roundings to 16 bits, and with one spelling for scales and exponentials.

    `approximate` allows errors that are small beside a 16-bit rounding.
    """
    roots = tuple(roots)
    dependent = score_dependent(roots)

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Reduce) and node.op == "maximum":  # Scores that are already shifted have a maximum of 0.
            match new(node.body):
                case Apply(op="sub", operands=(x, peak)) if peak is node.replace(body=x):
                    return const(0, node.dtype)
        if node not in dependent or not isinstance(node, Cast | Apply):
            return None
        if isinstance(node, Cast):
            return _unrounded(new(node.operand), node.dtype) if node.dtype in HALVES else None
        if node.op == "where" and node.dtype == torch.float32 and node is half_tanh(node.operands[1]):
            return apply("fast_tanh", new(node.operands[1]))
        operands = [new(one).widened() if one.dtype in HALVES else new(one) for one in node.operands]
        op = "fast_tanh" if node.op == "tanh" and approximate and node.dtype == torch.float32 else node.op
        return _folded(apply(op, *operands))

    return rewrite(roots, rule)


def _unrounded(value: Value, dtype: torch.dtype) -> Value:
    """The rounding stays where a mask was added. It decides what a wholly masked row gives."""
    if isinstance(value, Apply) and value.op == "add":
        for term in value.operands:
            if may_be_a_mask(term):
                return where(term > FAINT, value, value.to(dtype).widened())
    return value


def may_be_a_mask(term: Value) -> bool:
    """Whether a term of the scores can be huge and negative, by its data or by a constant."""
    if find(Dot, [term]) or not term.free:
        return False
    match term:
        case Load():
            return True
        case Cast(operand=operand):
            return may_be_a_mask(operand)
        case Apply(op="add" | "where", operands=(*_, a, b)) if may_be_a_mask(a) or may_be_a_mask(b):
            return True
    return any(node.dtype.is_floating_point and abs(node.number) >= -FAINT for node in find(Const, [term]))


def _folded(value: Value) -> Value:
    if value.dtype != torch.float32:
        return value
    match value:
        case Apply(op="div" | "fast_div", operands=(x, Const() as divisor)) if _is_moderate(divisor.number):
            return _folded(x * (1 / divisor.number))
        case Apply(op="mul", operands=(Const() as scale, x)) if not isinstance(x, Const):
            return _folded(x * scale)
        case Apply(op="mul", operands=(Apply(op="mul", operands=(x, Const() as first)), Const() as second)):
            return x * (first.number * second.number) if _is_moderate(first.number * second.number) else value
        case Apply(op="sub", operands=(x, zero)) if zero is const(0, x.dtype):
            return x
        case Apply(op=op, operands=(exponent,)) if op in EXPONENTIALS:
            return _exponential(exponent)
    return value


def _is_moderate(number: float) -> bool:
    return 1e-9 < abs(number) < 1e9


def _exponential(exponent: Value) -> Value:
    """`exp(x - logsumexp(x))` is a softmax too."""
    match exponent:
        case Apply(op="sub", operands=(x, Apply(op="log", operands=(Reduce() as total,)))):
            return apply("fast_exp", x) / total
        case Apply(op="sub", operands=(x, Apply(op="add", operands=(Reduce() as peak, Apply(op="log") as log)))):
            return _exponential(x - peak - log)
        case Apply(
            op="sub",
            operands=(
                Apply(op="sub", operands=(_, whole)) as shifted,
                Apply(op="add", operands=(Apply(op="sub", operands=(Reduce() as peak, same)), log)),
            ),
        ) if whole is same is peak + log:  # Less what the rounding of that logsumexp lost.
            return _exponential(shifted)
    return apply("fast_exp", exponent)


class Factors(NamedTuple):
    constant: float
    above: list[Value]
    below: list[Value]


def factors(value: Value) -> Factors:
    match value:
        case Const() if _is_moderate(value.number):
            return Factors(value.number, [], [])
        case Apply(op="mul" | "div" | "fast_div", operands=(left, right)):
            a, b = factors(left), factors(right)
            if value.op == "mul":
                return Factors(a.constant * b.constant, a.above + b.above, a.below + b.below)
            return Factors(a.constant / b.constant, a.above + b.below, a.below + b.above)
    return Factors(1.0, [value], [])


def multiplied(above: list[Value], below: list[Value]) -> Value:
    result = reduce(Value.__mul__, above) if above else const(1, torch.float32)
    return result / reduce(Value.__mul__, below) if below else result


def are_gated(weights: Value, axis: Var) -> bool:
    """Whether the exponential has a factor that varies along the axis, and is not just 0 or 1."""
    _, above, below = factors(weights)
    ranges = whole_ranges(above)
    return sum(axis in one.free and ranges.get(one) != (0, 1) for one in (*above, *below)) > 1


def vanishes_with(value: Node, zero: Node) -> bool:
    """Whether `value` is zero wherever `zero` is, given finite operands."""
    vanishing = {zero, const(0, torch.float32)}
    for node in walk([value]):
        match node:
            case Apply(op="mul", operands=operands) if not vanishing.isdisjoint(operands):
                vanishing.add(node)
            case Apply(op="add" | "sub" | "where", operands=(*_, a, b)) if {a, b} <= vanishing:
                vanishing.add(node)
            case Apply(op="div" | "fast_div", operands=(a, _)) | Cast(operand=a) if a in vanishing:
                vanishing.add(node)
    return value in vanishing


def without_scale(score: Value) -> tuple[Value, float]:
    """(y, c) with `score = y * c` and c > 0. The exponential multiplies by a constant anyway."""
    minus_infinity = const(-math.inf, torch.float32)
    match score:
        case Apply(op="mul", operands=(y, Const() as scale)) if scale.number > 0 and _is_moderate(scale.number):
            return y, scale.number
        case Apply(op="where", operands=(condition, a, b)) if minus_infinity in (a, b):
            y, number = without_scale(a if b is minus_infinity else b)
            return (where(condition, y, b) if b is minus_infinity else where(condition, a, y)), number
    return score, 1.0


def in_instructions(roots: Iterable[N]) -> tuple[N, ...]:
    """With fused multiply-adds, and exponentials in base 2."""
    roots = _positions_in_fp32(divided_as_indices(roots))
    dependent = score_dependent(roots)

    def rule(node: Node, new: Lookup) -> Node | None:
        if node not in dependent or not isinstance(node, Apply) or node.dtype != torch.float32:
            return None
        match node.rebuild(new):
            case Apply(op="fast_exp", operands=(Apply(op="sub", operands=(Apply(op="sub") as x, shift)),)):
                return apply("fast_exp2", apply("fast_mul_add", x, LOG2_E, shift * -LOG2_E))
            case Apply(op="fast_exp", operands=(Apply(op="sub", operands=(x, shift)),)):
                y, scale = without_scale(x)
                if _may_be_huge(y):  # The shift then is too, and would overflow when it is scaled.
                    return apply("fast_exp2", (x - shift) * LOG2_E)
                return apply("fast_exp2", apply("fast_mul_add", y, scale * LOG2_E, shift * -LOG2_E))
            case Apply(
                op="add", operands=(Apply(op="mul", operands=(a, b)), c) | (c, Apply(op="mul", operands=(a, b)))
            ):
                return apply("fast_mul_add", a, b, c)
        return None

    return rewrite(roots, rule)


def _may_be_huge(score: Value) -> bool:
    """Whether more than the product decides the size of a finite score."""
    match score:
        case Dot() | Apply(op="fast_tanh" | "tanh"):
            return False
        case Const():
            return math.isfinite(score.number)
        case Apply(op="where", operands=(_, a, b)):
            return _may_be_huge(a) or _may_be_huge(b)
    return True


def _positions_in_fp32(roots: Iterable[N]) -> tuple[N, ...]:
    """Distances between queries and keys are exact in fp32, which needs no conversion for each score and no int64."""
    limits: dict[Node, float] = {}
    twins: dict[Node, Value] = {}

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Cast) and node.operand in twins and node.dtype.is_floating_point:
            return twins[node.operand].to(node.dtype)
        if (
            isinstance(node, Apply)
            and node.op in ("lt", "le", "eq", "ne")
            and all(one in twins for one in node.operands)
        ):
            return apply(node.op, *(twins[one] for one in node.operands))
        if isinstance(node, Value) and node.dtype in INTEGERS:
            limit = magnitude(node, limits)
            if limit is not None and limit < 2**24:
                limits[node], twins[node] = limit, new_twin(node, new)
        return None

    def new_twin(node: Value, new: Lookup) -> Value:
        if isinstance(node, Apply) and node is absolute(node.operands[-1]):
            return absolute(twins[node.operands[-1]])
        if isinstance(node, Apply):
            return apply(node.op, *(twins.get(one) or new(one) for one in node.operands))
        return twins[node.operand] if isinstance(node, Cast) else node.to(torch.int32).to(torch.float32)

    return rewrite(roots, rule)


def streaming_along(roots: Iterable[N], axis: Var) -> tuple[N, ...]:
    """With the operand that varies along the axis second in each product of scores."""

    def rule(node: Node, _: Lookup) -> Node | None:
        if (
            isinstance(node, Dot)
            and axis in node.free
            and axis in node.products[0][0].free
            and not find(Dot, node.children)
        ):
            return node.replace(products=(node.products[0][::-1],))
        return None

    return rewrite(roots, rule)
