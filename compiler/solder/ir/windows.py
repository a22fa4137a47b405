"""Sums of products over a window."""

from collections.abc import Sequence

from solder.ir.index import Var, as_index, delinearize, volume
from solder.ir.values import Value, apply, const, substitute


def sum_of_products(factors: Sequence[Value], over: Sequence[Var]) -> Value:
    """The sum written out, as fused multiply-adds in fp32."""
    total = const(0, factors[0].dtype)
    for tap in range(volume(over).hint):
        total = apply("fast_mul_add", *substitute(factors, delinearize(as_index(tap), over)), total)
    return total
