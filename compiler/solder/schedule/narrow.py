"""Computes in 32 bits the integers that come from small floats, such as the pixels that resizing reads.

torch's decompositions use int64, whose arithmetic and conversions are several times slower.
"""

from collections.abc import Iterable

import torch

from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.values import Apply, Cast, Const, IndexValue, Indirect, Value, apply, cast

# Half of what fits. That leaves room for the rounding of fp32 and fp64, but not of subnormals or of 16-bit floats.
_LARGEST = 2**30
_SMALLEST = torch.finfo(torch.float32).smallest_normal
_BOUNDED_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64)


def narrow_integers(roots: Iterable[N]) -> tuple[N, ...]:
    limits: dict[Node, float] = {}
    as_int32: dict[Node, Value] = {}  # For an int64 value, the same value computed in int32.

    def in_32_bits(node: Node, new: Lookup) -> Value | None:
        """An integer or a comparison computed in int32, if all its operands are small enough."""
        if isinstance(node, Cast) and node.dtype == torch.int64 and node.operand.dtype.is_floating_point:
            return cast(new(node.operand), torch.int32) if node in limits else None
        if not isinstance(node, Apply) or not any(operand in as_int32 for operand in node.operands):
            return None
        if not all(part in limits or part.dtype == torch.bool for part in (node, *node.operands)):
            return None
        operands = (as_int32[operand] if operand in as_int32 else new(operand) for operand in node.operands)
        return apply(node.op, *(one.to(torch.int32) if one.dtype == torch.int64 else one for one in operands))

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Value) and (limit := magnitude(node, limits)) is not None and limit <= _LARGEST:
            limits[node] = max(limit, _SMALLEST)
        if isinstance(node, Indirect) and node.value in as_int32:
            return Indirect(new(node.size), as_int32[node.value]).index
        if isinstance(node, Cast) and node.operand in as_int32:
            return as_int32[node.operand].to(node.dtype)
        if (result := in_32_bits(node, new)) is None or result.dtype == torch.bool:
            return result
        as_int32[node] = result
        return result.to(torch.int64)

    return rewrite(roots, rule)


def magnitude(value: Value, known: dict[Node, float]) -> float | None:
    """A bound on the value's magnitude, if it has one that does not depend on tensor data."""
    if value.dtype not in _BOUNDED_TYPES:
        return None
    match value:
        case Const():
            return abs(value.number)
        case IndexValue():
            return value.index.largest_magnitude
        case Cast():
            return known.get(value.operand)
        case Apply(op="floor" | "ceil" | "round" | "trunc", operands=(a,)) if a in known:
            return known[a] + 1
        case Apply(op="add" | "sub", operands=(a, b)) if a in known and b in known:
            return known[a] + known[b]
        case Apply(op="mul", operands=(a, b)) if a in known and b in known:
            return known[a] * known[b]
        case Apply(op="minimum" | "maximum" | "where", operands=(*_, a, b)) if a in known and b in known:
            return max(known[a], known[b])
    return None
