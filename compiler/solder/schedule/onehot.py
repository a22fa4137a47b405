"""Replaces a sum over a one-hot row by its one nonzero term. The gradient of cross-entropy has such a sum."""

from dataclasses import replace

import torch

from solder.ir.index import Var
from solder.ir.node import find, replace_node
from solder.ir.program import Kernel
from solder.ir.values import Apply, Reduce, Value, const, index_value, where


def without_one_hot_sum(kernel: Kernel) -> Kernel:
    if len(kernel.reduced) != 1 or len(kernel.reductions) != 1:
        return kernel
    (axis,) = kernel.reduced
    (reduction,) = kernel.reductions
    if not isinstance(reduction, Reduce) or reduction.op != "add" or not (term := _lone_term(reduction.body, axis)):
        return kernel
    return replace(kernel, reduced=(), effects=replace_node(kernel.effects, reduction, term))


def _lone_term(body: Value, axis: Var) -> Value | None:
    position, zero = index_value(axis.index), const(0, body.dtype)
    for test in find(Apply, [body]):
        if test.op == "eq" and position in test.operands:
            left, right = test.operands
            hot = right if left is position else left
            (elsewhere,) = replace_node([body], test, const(False, torch.bool))
            (term,) = replace_node([body], test, const(True, torch.bool))
            if elsewhere is zero and axis not in term.free | hot.free:
                # Adding zero turns -0.0 into 0.0, as the sum would.
                return where((hot >= 0) & (hot < index_value(axis.size)), term + zero, zero)
    return None
