"""A sum whose terms are 0 at all positions but one is that one term. A classifier's loss has such a gradient."""

from __future__ import annotations

from dataclasses import replace

import torch

from solder.ir.index import Var
from solder.ir.node import Node, find, rewrite
from solder.ir.program import Kernel
from solder.ir.values import Apply, Reduce, Value, const, index_value, where


def without_one_hot_sum(kernel: Kernel) -> Kernel:
    if len(kernel.reduced) != 1 or len(kernel.contractions) != 1:
        return kernel
    (axis,), (fold,) = kernel.reduced, kernel.contractions
    if not isinstance(fold, Reduce) or fold.op != "add" or not (term := _lone_term(fold.body, axis)):
        return kernel
    return replace(kernel, reduced=(), effects=rewrite(kernel.effects, lambda node, _: term if node is fold else None))


def _lone_term(body: Value, axis: Var) -> Value | None:
    position, zero = index_value(axis.index), const(0, body.dtype)
    for test in find(Apply, [body]):
        if test.op == "eq" and position in test.operands:
            chosen = test.operands[test.operands[0] is position]
            elsewhere, there = (_given(body, test, holds) for holds in (False, True))
            if elsewhere is zero and axis not in there.free | chosen.free:
                return where((chosen >= 0) & (chosen < index_value(axis.size)), there + zero, zero)
    return None


def _given(body: Value, test: Node, holds: bool) -> Value:
    return rewrite([body], lambda node, _: const(holds, torch.bool) if node is test else None)[0]
