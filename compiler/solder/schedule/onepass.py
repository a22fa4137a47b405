"""Finds the sums that wait for another fold of the same row: a softmax's for its maximum, a variance's for its mean.

When the row is cut into parts, each part can use its own maximum or mean, and be corrected afterwards. The row is then
read once for both.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from solder.ir.memory import Buffer
from solder.ir.node import find
from solder.ir.program import Kernel, Program
from solder.ir.values import Apply, Load, Reduce, Value, apply, where


class Centred(NamedTuple):
    """A kernel whose fold is the sum of `op(x - centre)`, where `op` is an exponential or, as `mul`, the square."""

    kernel: Kernel
    fold: Reduce
    op: str
    centre: Value

    def term(self, x: Value, part: Value, count: Value) -> Value:
        """What a part sums instead, given its own result of the first fold and its number of elements."""
        if self.op == "mul":
            distance = x - _mean(part, count)
            return distance * distance
        return apply(self.op, x - where(apply("abs", part).eq(math.inf), 0, part))

    def corrected(self, total: Value, part: Value, count: Value) -> Value:
        """The part's share of the true sum, from the sum of its terms."""
        if self.op == "mul":
            distance = _mean(part, count) - self.centre
            return total + distance * distance * count
        return total * apply(self.op, part - self.centre)


def _mean(total: Value, count: Value) -> Value:
    return total / apply("maximum", count, 1)


def centred_sums(program: Program) -> dict[Kernel, Centred]:
    """By the kernel of the first fold."""
    found: dict[Kernel, Centred] = {}
    folds: dict[Buffer, Kernel] = {}
    readers: dict[Buffer, list[Kernel]] = defaultdict(list)
    stale: set[Kernel] = set()  # Their rows have changed since.
    for step in program.steps:
        for item in step.writes:
            for kernel in readers.pop(item.root, ()) if isinstance(item, Buffer) else ():
                stale.add(kernel)
        if not isinstance(step, Kernel):
            continue
        touches_up = not step.reduced and len(step.writes) == len(step.reads) == 1
        if touches_up and step.reads[0] in folds:
            folds[step.writes[0]] = folds[step.reads[0]]
        if len(step.contractions) != 1:
            continue
        if step.stores[0].value is step.contractions[0]:
            folds[step.writes[0]] = step
            for item in step.reads:
                readers[item.root].append(step)
        if (pair := _with_first_fold(step, folds)) and pair[0] not in stale:
            found.setdefault(*pair)
    return found


def _with_first_fold(kernel: Kernel, folds: dict[Buffer, Kernel]) -> tuple[Kernel, Centred] | None:
    match kernel.contractions[0]:
        case (
            Reduce(
                op="add",
                body=Apply(op="exp" | "fast_exp" | "mul" as op, operands=(Apply(op="sub") as distance, *others)),
            ) as fold
        ) if all(other is distance for other in others):
            x, centre = distance.operands
            first = _source(centre, Reduce(x.dtype, "add" if op == "mul" else "maximum", x), kernel, folds)
            if first and _suits(op, centre, first):
                return first, Centred(kernel, fold, op, centre)
    return None


def _suits(op: str, centre: Value, first: Kernel) -> bool:
    """A part that holds an infinity gives NaN for its squares, which is right only around the mean itself."""
    match centre:
        case Apply(op="div", operands=(Load(view=view), _)) if view.buffer in first.writes:
            return True
    return op != "mul"


def _source(centre: Value, wanted: Reduce, kernel: Kernel, folds: dict[Buffer, Kernel]) -> Kernel | None:
    if any(axis.inner for axis in centre.free) or not centre.dtype.is_floating_point:
        return None
    sources = (folds[load.view.buffer] for load in find(Load, [centre]) if load.view.buffer in folds)
    loops = kernel.axes, kernel.reduced
    return next((one for one in sources if one.contractions == (wanted,) and (one.axes, one.reduced) == loops), None)
