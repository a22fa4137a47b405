"""Converts small integers to floats by writing them into a mantissa, as a GPU's conversion instructions are slow."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from solder.ir.dtypes import HALVES
from solder.ir.index import Interval
from solder.ir.memory import Buffer
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.values import Apply, Cast, Const, Value, apply, const, where
from solder.schedule.ranges import whole_ranges


class _Magic(NamedTuple):
    """A power of two whose last place is 1, so that adding less than it to its bits adds the same to its value."""

    number: int
    bits: int
    from_bits: str


_LARGEST = 2**22
_MAGIC = {
    torch.bfloat16: _Magic(2**7, 0x4300, "bits_to_bf16"),
    torch.float16: _Magic(2**10, 0x6400, "bits_to_fp16"),
    torch.float32: _Magic(2**23, 0x4B000000, "bitcast"),
}


def with_cheap_conversions(values: Sequence[Value], stored: Mapping[Buffer, Interval]) -> tuple[Value, ...]:
    """The same values, to the bit. `stored` bounds what some buffers hold."""
    ranges = whole_ranges(values, stored)
    as_integer: dict[Node, Value] = {}  # Values in int32, without the casts that changed nothing.

    def rule(node: Node, new: Lookup) -> Node | None:
        if not isinstance(node, Value) or node not in ranges or max(map(abs, ranges[node])) > _LARGEST:
            return None
        low, high = map(int, ranges[node])
        if low == high and not node.dtype.is_floating_point:
            return const(low, node.dtype)
        match node:
            case Cast(operand=source) if ranges.get(source) != (low, high):
                return None  # It wraps or truncates.
            case Cast(operand=source) if source not in as_integer and not source.dtype.is_floating_point:
                as_integer[node] = new(source).to(torch.int32)
            case Cast(operand=source) if source in as_integer:
                as_integer[node] = as_integer[source]
                if source.dtype in HALVES:  # Arithmetic on the 16-bit value takes two elements at a time.
                    return None
            case Apply(op="add" | "sub", operands=(a, Const() as b)) if a in as_integer and a.dtype.is_floating_point:
                as_integer[node] = apply(node.op, as_integer[a], b.number)
            case Apply(op="where", operands=(condition, a, b)) if a in as_integer and b in as_integer:
                as_integer[node] = where(new(condition), as_integer[a], as_integer[b])
            case _:
                return None
        if node.dtype not in _MAGIC:
            return as_integer[node] if node.dtype == torch.int32 else None
        magic = _MAGIC[node.dtype]
        if high - low >= magic.number:
            return None
        raised = apply(magic.from_bits, as_integer[node] + (magic.bits - low))
        return (raised.widened() + (low - magic.number)).to(node.dtype)

    return rewrite(values, rule)
