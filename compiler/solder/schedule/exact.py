"""Turns a computed index back into index arithmetic, where the computation is provably exact.

Nearest resizing by 2 arrives as `int(float(i) * 0.5)`. As `i // 2` it is cheaper, and tiling can see its stride.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from solder.ir.effects import Check
from solder.ir.index import Index, as_index, nonnegative, within
from solder.ir.node import Lookup, N, Node, rewrite, walk
from solder.ir.values import TRUE, Apply, Cast, Const, IndexValue, Indirect, Value, const, index_value
from solder.schedule.ranges import whole_ranges

_EXACT_UP_TO = {torch.float32: 2**24, torch.float64: 2**53, torch.int32: 2**31 - 1, torch.int64: math.inf}


class Ratio(NamedTuple):
    numerator: Index
    denominator: int
    """A power of two, so a float holds the ratio exactly if it holds the numerator."""


def exact_indices(roots: Iterable[N]) -> tuple[N, ...]:
    """Also removes the bounds checks that provably pass: those of such indices, and of codes masked to a few bits."""

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Check) and _always_holds(new(node.condition)):
            return Check(TRUE, node.error, node.message)
        if isinstance(node, Indirect):
            found = _ratios(new(node.value)).get(new(node.value))
            return found.numerator if found and within(found.numerator, node.size) else None
        return None

    return rewrite(roots, rule)


def divided_as_indices(roots: Iterable[N]) -> tuple[N, ...]:
    """A position's quotient and remainder, as for the rows of an image, need no int64 and no care for signs."""
    ranges = whole_ranges(roots := tuple(roots))

    def rule(node: Node, _: Lookup) -> Node | None:
        match node:
            case Apply(op="quotient", operands=(IndexValue(index=position) as dividend, Const(number=divisor))):
                if divisor > 0 and nonnegative(position) and _ratios(dividend):
                    return index_value(position // int(divisor), node.dtype)
            case Apply(dtype=torch.bool) if ranges[node] == (0, 0):
                return const(False, torch.bool)
        return None

    return rewrite(roots, rule)


def _always_holds(condition: Value) -> bool:
    return _proved(condition, _ratios(condition)) or whole_ranges([condition])[condition] == (1, 1)


def _ratios(value: Value) -> dict[Node, Ratio]:
    known: dict[Node, Ratio] = {}
    for part in walk([value]):
        if not isinstance(part, Value) or part.dtype not in _EXACT_UP_TO:
            continue
        ratio = _ratio(part, known)
        if ratio and ratio.numerator.largest_magnitude <= _EXACT_UP_TO[part.dtype]:
            known[part] = ratio
    return known


def _proved(condition: Value, known: dict[Node, Ratio]) -> bool:
    match condition:
        case Apply(op="and", operands=(a, b)):
            return _proved(a, known) and _proved(b, known)
        case Apply(op="lt" | "le", operands=(a, b)) if a in known and b in known:
            difference = _sum(known[b], known[a], -1).numerator
            return nonnegative(difference - 1 if condition.op == "lt" else difference)
    return False


def _ratio(value: Value, known: dict[Node, Ratio]) -> Ratio | None:
    match value:
        case Const() if math.isfinite(value.number):
            numerator, denominator = float(value.number).as_integer_ratio()
            return Ratio(as_index(numerator), denominator) if numerator / denominator == value.number else None
        case IndexValue():
            return Ratio(value.index, 1)
        case Cast() if source := known.get(value.operand):
            if value.dtype.is_floating_point or source.denominator == 1:
                return source
            return Ratio(source.numerator // source.denominator, 1) if nonnegative(source.numerator) else None
        case Apply(op="where", operands=(Apply(op="lt", operands=(a, b)), _, otherwise)) if a in known and b in known:
            return known.get(otherwise) if nonnegative(_sum(known[a], known[b], -1).numerator) else None
        case Apply(op="add" | "sub", operands=(a, b)) if a in known and b in known:
            return _sum(known[a], known[b], 1 if value.op == "add" else -1)
        case Apply(op="mul", operands=(a, Const() as b)) if a in known and b in known:
            return Ratio(known[a].numerator * known[b].numerator, known[a].denominator * known[b].denominator)
    return None


def _sum(a: Ratio, b: Ratio, sign: int) -> Ratio:
    common = max(a.denominator, b.denominator)
    return Ratio(a.numerator * (common // a.denominator) + b.numerator * (sign * common // b.denominator), common)
