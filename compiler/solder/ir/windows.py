"""Sums of products over a window."""

from collections.abc import Sequence

from solder.ir.index import Var, as_index, delinearize, volume
from solder.ir.values import Apply, Const, Value, apply, const, substitute, where


def sum_of_products(factors: Sequence[Value], over: Sequence[Var]) -> Value:
    """The sum written out, as fused multiply-adds in fp32."""
    total = const(0, factors[0].dtype)
    for tap in range(volume(over).hint):
        element, factor = substitute(factors, delinearize(as_index(tap), over))
        match factor:
            case Apply(op="where", operands=(inside, weight, Const(number=0))):  # Takes no more registers.
                total = where(inside, apply("fast_mul_add", element, weight, total), total)
            case _:
                total = apply("fast_mul_add", element, factor, total)
    return total
