"""Translates torch's symbolic sizes into indices."""

import math
from collections import Counter
from typing import Any, TypeGuard

import torch
from torch import fx

from solder.frontend import torch_private as private
from solder.ir.index import ONE, Index, Symbol, as_index, nonnegative, product, total

_HINT_WHEN_DATA_DEPENDENT = 1024
_MAX_ELEMENTS = 2**47  # Of any tensor, as that is all that a process can address.


def is_size(value: object) -> TypeGuard[torch.SymInt]:
    """The ragged dimension of a nested tensor is a SymInt too, but no number."""
    return isinstance(value, torch.SymInt) and not value.node.is_nested_int()


def specialize_if_0_or_1(size: int | torch.SymInt) -> int | torch.SymInt:
    """Guard on a size that happens to be 0 or 1. torch does so for inputs, but `n // 2` can broadcast as well."""
    return int(size) if isinstance(size, torch.SymInt) and size.node.hint in (0, 1) else size


def bound_integer_inputs(graph: fx.Graph) -> None:
    """Guard on the magnitude of the user's integers, so that `Sizes.fits` can prove that arithmetic on them is safe."""
    examples = {node: node.meta.get("example_value") for node in graph.nodes}
    inputs = [examples[node] for node in graph.find_nodes(op="placeholder")]
    layouts = private.free_symbols([one for one in inputs if isinstance(one, torch.Tensor)])
    computed = private.free_symbols([one for one in examples.values() if is_size(one) and not one.node.expr.is_Symbol])
    for number in filter(is_size, inputs):
        if number.node.expr not in layouts and number.node.hint is not None:
            limits = (2**31, 2**63) if number.node.expr in computed else (2**63,)
            any(-limit <= number < limit for limit in limits)


def value_range(number: float | torch.SymInt | torch.SymFloat) -> tuple[float, float]:
    if isinstance(number, torch.SymInt | torch.SymFloat):
        return _range(number.node.expr, number.node.shape_env)
    return number, number


def _range(expression: Any, shape_env: Any) -> tuple[float, float]:
    try:
        known = shape_env.bound_sympy(expression)
    except (AssertionError, OverflowError):  # torch's interval arithmetic fails on some remainders of powers.
        return -math.inf, math.inf
    low, high = (int(end) if end.is_Integer else float(end) for end in (known.lower, known.upper))
    return low, high


def _divides_evenly(expression: Any, shape_env: Any) -> bool:
    return (
        isinstance(expression, private.FloorDiv) and private.is_zero(private.Mod(*expression.args), shape_env) is True
    )


def _factors(example: torch.Tensor) -> Counter[Any]:
    """The symbolic factors of the number of elements, with their powers."""
    return sum((Counter(size.node.expr.as_powers_dict()) for size in filter(is_size, example.shape)), Counter())


class Sizes:
    """The symbols bound so far. An expression that cannot be translated gets a symbol too, read at run time."""

    def __init__(self, graph: fx.Graph) -> None:
        self._bound: dict[Any, Index] = {}
        examples = private.tree_leaves([node.meta.get("val") for node in graph.nodes])
        tensors = (one for one in examples if isinstance(one, torch.Tensor) and not one.is_nested)
        self._volumes = list({frozenset(factors.items()): factors for factors in map(_factors, tensors)}.values())

    def bind(self, size: torch.SymInt) -> Symbol:
        symbol = Symbol(f"s{len(self._bound)}", *value_range(size), self.hint(size))
        # sympy spells a stride of 8 * (n + 1) as 8 * n + 8, so it is `n` that gets a translation.
        constant, rest = size.node.expr.as_coeff_Add()
        self._bound[rest] = symbol.index - int(constant)
        return symbol

    def fits(self, number: torch.SymInt) -> bool:
        """Whether a kernel's 64 bits certainly hold it. Python's integers, which the host computes with, never wrap."""
        return self._fits(number.node.expr, number.node.shape_env)

    def _fits(self, expression: Any, shape_env: Any) -> bool:
        if self._magnitude(expression, shape_env) < 2**63:
            return True
        low, high = _range(expression, shape_env)
        return low >= -(2**63) and high < 2**63

    def _magnitude(self, expression: Any, shape_env: Any) -> float:
        if expression.is_Integer:
            return abs(int(expression))
        factor, rest = expression.as_coeff_Mul()
        if any(Counter(rest.as_powers_dict()) <= volume for volume in self._volumes):
            return min(abs(int(factor)) * _MAX_ELEMENTS, max(map(abs, _range(expression, shape_env))))
        parts = [self._magnitude(part, shape_env) for part in expression.args]
        if expression.is_Add or isinstance(expression, private.Max | private.Min):
            return sum(parts)
        if expression.is_Mul:
            return math.prod(parts)
        if isinstance(expression, private.FloorDiv | private.Mod | private.PythonMod):
            return parts[0] if isinstance(expression, private.FloorDiv) else parts[1]
        return max(map(abs, _range(expression, shape_env)))

    @staticmethod
    def hint(size: int | torch.SymInt) -> int:
        hint = size.node.hint if isinstance(size, torch.SymInt) else size
        return _HINT_WHEN_DATA_DEPENDENT if hint is None else int(hint)

    def translate(self, size: int | torch.SymInt) -> Index | None:
        """None if the size cannot be computed from the symbols bound so far."""
        try:
            return (
                self._translate(size.node.expr, size.node.shape_env)
                if isinstance(size, torch.SymInt)
                else as_index(size)
            )
        except LookupError:
            return None

    def _translate(self, expression: Any, shape_env: Any) -> Index:
        if expression.is_Integer:
            return as_index(int(expression))
        constant, rest = expression.as_coeff_Add() if expression.is_Add else (0, expression)
        if rest in self._bound:
            return self._bound[rest] + int(constant)
        parts = [self._translate(part, shape_env) for part in expression.args]
        if expression.is_Add:
            return total(parts)
        if expression.is_Mul:
            return product(parts)
        if expression.is_Pow and (power := parts[1].static) and power > 0:
            return product([parts[0]] * power)
        is_division = isinstance(expression, private.FloorDiv | private.Mod | private.PythonMod)
        if is_division and self._is_positive(expression.args[1], shape_env):
            if not all(self._fits(part, shape_env) for part in expression.args):
                raise LookupError(expression)  # Unlike sums and products, these come out wrong from wrapped operands.
            if not isinstance(expression, private.FloorDiv):
                return parts[0] % parts[1]
            factor, rest = expression.args[1].as_coeff_Mul()
            if _divides_evenly(rest, shape_env) and rest.args[0] == expression.args[0]:
                # A view spells its size of 64 as `n // (n // 64)`.
                return self._translate(rest.args[1], shape_env) // int(factor)
            return parts[0] // parts[1]
        is_size_in_stride = isinstance(expression, private.Max) and len(parts) == 2 and parts[0] is ONE
        if is_size_in_stride and self._is_positive(expression.args[1], shape_env):
            return parts[1]
        if isinstance(expression, private.Max | private.Min):
            sign = 1 if isinstance(expression, private.Max) else -1
            for part in parts:
                if all(nonnegative((part - other) * sign) for other in parts):
                    return part
        raise LookupError(expression)

    def _is_positive(self, expression: Any, shape_env: Any) -> bool:
        """By its bounds, or by the guards that tracing has set. None is added, as a backward pass could not keep it."""
        index = self._translate(expression, shape_env)
        if nonnegative(index - 1) or (nonnegative(index) and private.is_zero(expression, shape_env) is False):
            return True
        is_exact = expression.is_Mul or _divides_evenly(expression, shape_env)
        return is_exact and all(self._is_positive(part, shape_env) for part in expression.args)
