"""Computes in 32 bits the integers that come from small floats, such as the pixels that resizing reads.

torch's rules ask for 64, which takes several instructions for each one and makes the conversions slow.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch

from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.values import Apply, Cast, Const, IndexValue, Indirect, Value, apply

_LARGEST = 2**30  # Half of what fits, which leaves room for the rounding of floats.
_FOLLOWED = (torch.float32, torch.float64, torch.int32, torch.int64)


def narrow_integers(roots: Iterable[N]) -> tuple[N, ...]:
    limits: dict[Node, float] = {}
    narrowed: dict[Node, Value] = {}

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Value) and (limit := _limit(node, limits)) is not None and limit <= _LARGEST:
            limits[node] = limit
        match node:
            case Indirect() if node.value in narrowed:
                return Indirect(new(node.size), narrowed[node.value]).index
            case Cast() if node.operand in narrowed:
                return narrowed[node.operand].to(node.dtype)
            case Cast(dtype=torch.int64) if node in limits and node.operand.dtype.is_floating_point:
                narrowed[node] = new(node.operand).to(torch.int32)
            case Apply() if any(operand in narrowed for operand in node.operands):
                if not all(part in limits for part in (node, *node.operands) if part.dtype != torch.bool):
                    return None
                result = apply(node.op, *(narrow(operand, new) for operand in node.operands))
                if node.dtype == torch.bool:
                    return result
                narrowed[node] = result
            case _:
                return None
        return narrowed[node].to(torch.int64)

    def narrow(operand: Value, new: Lookup) -> Value:
        wide: Value = new(operand)
        return wide if operand.dtype == torch.bool else narrowed.get(operand, wide.to(torch.int32))

    return rewrite(roots, rule)


def _limit(value: Value, known: dict[Node, float]) -> float | None:
    """A bound on the magnitude, where no data decide it."""
    if value.dtype not in _FOLLOWED:
        return None
    match value:
        case Const():
            return abs(value.number)
        case IndexValue():
            return max(map(abs, value.index.bounds))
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
