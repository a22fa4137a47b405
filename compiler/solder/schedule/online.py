"""Online softmax and Welford's variance, for rows that are split into parts.

Softmax sums `exp(x - max)` and variance sums `(x - mean)²`, so each waits for an earlier reduction of the same row.
Instead, each part can use its own maximum or mean, and be corrected when the parts are combined. One read of the row
then serves both reductions.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from solder.ir.memory import Buffer
from solder.ir.node import find
from solder.ir.program import Kernel, Program
from solder.ir.values import Apply, Load, Reduce, Value, apply, where


class OnlineSoftmax(NamedTuple):
    """A kernel that sums `exp(x - row_max)`."""

    kernel: Kernel
    reduction: Reduce
    row_max: Value
    exp: str

    def term(self, x: Value, part_max: Value, count: Value) -> Value:
        """What a part sums for each of its `count` elements."""
        # A fully masked part has the maximum -inf, and -inf minus -inf is NaN.
        exponent = x - where(apply("abs", part_max).eq(math.inf), 0, part_max)
        # The error of the fast one grows with the exponent's size, but the term's share of the sum shrinks faster.
        return apply("fast_exp2", exponent * math.log2(math.e)) if x.dtype == torch.float32 else apply("exp", exponent)

    def corrected(self, total: Value, part_max: Value, count: Value) -> Value:
        """The part's contribution to the row's sum, from the `total` of its terms."""
        return total * apply(self.exp, part_max - self.row_max)


class Welford(NamedTuple):
    """A kernel that sums `(x - row_mean)²`. Its parts combine as Welford's do. Same interface as `OnlineSoftmax`."""

    kernel: Kernel
    reduction: Reduce
    row_mean: Value

    def term(self, x: Value, part_sum: Value, count: Value) -> Value:
        distance = x - _mean(part_sum, count)
        return distance * distance

    def in_one_loop(
        self, x: Value, samples: Sequence[Value], part_sum: Value, count: Value, total: Callable[[Value], Value]
    ) -> Value:
        """The part's total from distances to the median of three of its elements, which need not wait for its mean.

        The subtraction cancels only if that median is an outlier, and then loses at most the digits of `count`.
        """
        a, b, c = samples
        centre = apply("maximum", apply("minimum", a, b), apply("minimum", apply("maximum", a, b), c))
        offset = _mean(part_sum, count) - centre
        return apply("maximum", total((x - centre) * (x - centre)) - offset * offset * count, 0)

    def corrected(self, total: Value, part_sum: Value, count: Value) -> Value:
        distance = _mean(part_sum, count) - self.row_mean
        return total + distance * distance * count


OnlineSum = OnlineSoftmax | Welford


def _mean(total: Value, count: Value) -> Value:
    return total / apply("maximum", count, 1)


def find_online_sums(program: Program) -> dict[Kernel, OnlineSum]:
    """Maps the kernel of a row's maximum or mean to the sum that waits for it."""
    found: dict[Kernel, OnlineSum] = {}
    source_reduction: dict[Buffer, Kernel] = {}
    readers: dict[Buffer, list[Kernel]] = defaultdict(list)
    stale: set[Kernel] = set()  # The reductions whose input has been overwritten since.
    for step in program.steps:
        for item in step.writes:
            if isinstance(item, Buffer):
                stale.update(readers.pop(item.root, ()))
        if not isinstance(step, Kernel):
            continue
        is_unary_pointwise = not step.reduced and len(step.writes) == len(step.reads) == 1
        if is_unary_pointwise and step.reads[0] in source_reduction:
            source_reduction[step.writes[0]] = source_reduction[step.reads[0]]
        if len(step.reductions) != 1:
            continue
        if step.stores[0].value is step.reductions[0]:
            source_reduction[step.writes[0]] = step
            for item in step.reads:
                readers[item.root].append(step)
        if matched := _match(step, source_reduction):
            first, online_sum = matched
            if first not in stale:
                found.setdefault(first, online_sum)
    return found


def _match(kernel: Kernel, source_reduction: dict[Buffer, Kernel]) -> tuple[Kernel, OnlineSum] | None:
    """The kernel of the earlier reduction, and `kernel` as an online sum, if it is one."""
    (reduction,) = kernel.reductions
    if not (isinstance(reduction, Reduce) and reduction.op == "add"):
        return None
    match reduction.body:
        case Apply(op="exp" | "fast_exp" as exp, operands=(Apply(op="sub", operands=(x, row_max)),)):
            if first := _producer(row_max, Reduce(x.dtype, "maximum", x), kernel, source_reduction):
                return first, OnlineSoftmax(kernel, reduction, row_max, exp)
        case Apply(op="mul", operands=(Apply(op="sub", operands=(x, row_mean)) as left, right)) if left is right:
            first = _producer(row_mean, Reduce(x.dtype, "add", x), kernel, source_reduction)
            # With an infinity in the row this gives NaN. Eager agrees only if the centre is the row's mean.
            if first and _is_scaled_sum_of(row_mean, first):
                return first, Welford(kernel, reduction, row_mean)
    return None


def _is_scaled_sum_of(value: Value, sum_kernel: Kernel) -> bool:
    match value:
        case Apply(op="div", operands=(Load(view=view), _)):
            return view.buffer in sum_kernel.writes
    return False


def _producer(value: Value, wanted: Reduce, kernel: Kernel, source_reduction: dict[Buffer, Kernel]) -> Kernel | None:
    """The kernel that computes `wanted` in the same loops as `kernel`, and whose result `value` loads."""
    if any(axis.is_reduced for axis in value.free) or not value.dtype.is_floating_point:
        return None
    for load in find(Load, [value]):
        source = source_reduction.get(load.view.buffer)
        if source and (source.reductions, source.axes, source.reduced) == ((wanted,), kernel.axes, kernel.reduced):
            return source
    return None
