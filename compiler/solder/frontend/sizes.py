"""Translates torch's symbolic sizes into indices."""

import math
from typing import Any, TypeGuard

import torch
from torch import fx

from solder.frontend import torch_private as private
from solder.ir.index import Index, Symbol, as_index, nonnegative, product, total

_HINT_WHEN_DATA_DEPENDENT = 1024


def is_size(value: object) -> TypeGuard[torch.SymInt]:
    """The ragged dimension of a nested tensor is a SymInt too, but no number."""
    return isinstance(value, torch.SymInt) and not value.node.is_nested_int()


def memory_order(x: torch.Tensor) -> list[int]:
    """The dimensions longer than 1, outermost first. Hints decide it, as comparing symbols would guard on them."""
    if x.layout != torch.strided:
        return []
    dims = (dim for dim in range(x.dim()) if Sizes.hint(x.shape[dim]) > 1)
    return sorted(dims, key=lambda dim: -Sizes.hint(x.stride()[dim]))


def specialize_if_0_or_1(size: int | torch.SymInt) -> int | torch.SymInt:
    """Guard on a size that happens to be 0 or 1. torch does so for inputs, but `n // 2` can broadcast as well."""
    return int(size) if isinstance(size, torch.SymInt) and size.node.hint in (0, 1) else size


def specialize_huge_integers(graph: fx.Graph) -> None:
    """Guard that the user's integers, and what Python computes from them, fit an index. Else they become constants."""
    examples = {node: node.meta.get("example_value") for node in graph.nodes}
    inputs = [examples[node] for node in graph.find_nodes(op="placeholder")]
    layouts = private.free_symbols([one for one in inputs if isinstance(one, torch.Tensor)])
    integers = {one.node.expr: one for one in filter(is_size, inputs) if one.node.expr not in layouts}
    for number in filter(is_size, examples.values()):
        sources = [one for symbol, one in integers.items() if symbol in number.node.expr.free_symbols]
        if sources and number.node.hint is not None and not -(2**63) <= number <= 2**63 - 1:
            for source in sources:
                int(source)


class Sizes:
    """The symbols bound so far. An expression that cannot be translated gets a symbol too, read at run time."""

    def __init__(self) -> None:
        self._bound: dict[Any, Symbol] = {}

    def bind(self, size: torch.SymInt) -> Symbol:
        node = size.node
        known = node.shape_env.bound_sympy(node.expr)
        low = int(known.lower) if known.lower.is_Integer else -math.inf
        high = int(known.upper) if known.upper.is_Integer else math.inf
        symbol = self._bound[node.expr] = Symbol(f"s{len(self._bound)}", low, high, self.hint(size))
        return symbol

    @staticmethod
    def hint(size: int | torch.SymInt) -> int:
        hint = size.node.hint if isinstance(size, torch.SymInt) else size
        return _HINT_WHEN_DATA_DEPENDENT if hint is None else int(hint)

    def translate(self, size: int | torch.SymInt) -> Index | None:
        """None if the size cannot be computed from the symbols bound so far."""
        try:
            return self._translate(size.node.expr) if isinstance(size, torch.SymInt) else as_index(size)
        except LookupError:
            return None

    def _translate(self, expression: Any) -> Index:
        if expression.is_Integer:
            return as_index(int(expression))
        if expression in self._bound:
            return self._bound[expression].index
        parts = [self._translate(part) for part in expression.args]
        if expression.is_Add:
            return total(parts)
        if expression.is_Mul:
            return product(parts)
        if expression.is_Pow and (power := parts[1].static) and power > 0:
            return product([parts[0]] * power)
        if isinstance(expression, private.FloorDiv | private.Mod | private.PythonMod) and nonnegative(parts[1] - 1):
            return parts[0] // parts[1] if isinstance(expression, private.FloorDiv) else parts[0] % parts[1]
        if isinstance(expression, private.Max | private.Min):
            sign = 1 if isinstance(expression, private.Max) else -1
            for part in parts:
                if all(nonnegative((part - other) * sign) for other in parts):
                    return part
        raise LookupError(expression)
