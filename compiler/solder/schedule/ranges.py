"""Value range analysis: bounds for the values that are provably whole numbers, whatever the tensors hold."""

import operator
from collections.abc import Callable, Iterable, Mapping

import torch

from solder.ir.dtypes import limits
from solder.ir.index import Interval
from solder.ir.memory import Buffer
from solder.ir.node import Node, walk
from solder.ir.values import Apply, Cast, Const, IndexValue, Load, Value

_WHOLE_UP_TO = {torch.bfloat16: 2**8, torch.float16: 2**11, torch.float32: 2**24}
_MONOTONIC: dict[str, Callable[..., float]] = {  # In each operand, so that their extremes lie at the corners.
    "add": operator.add,
    "sub": operator.sub,
    "minimum": min,
    "maximum": max,
    "lt": operator.lt,
    "le": operator.le,
}
_MONOTONIC_IN_INTEGERS = {"mul": operator.mul, "shift_left": operator.lshift, "shift_right": operator.rshift}


def whole_ranges(roots: Iterable[Node], stored: Mapping[Buffer, Interval] | None = None) -> dict[Node, Interval]:
    """A bool counts as 0 or 1. `stored` bounds what some buffers hold."""
    known: dict[Node, Interval] = {}
    for value in (node for node in walk(roots) if isinstance(node, Value)):
        found = _range(value, known)
        if isinstance(value, Load) and stored and value.view.buffer in stored:
            low, high = stored[value.view.buffer]
            found = min(low, 0), max(high, 0)  # A masked load gives 0.
        if value.dtype.is_floating_point:
            if found and max(map(abs, found)) <= _WHOLE_UP_TO.get(value.dtype, -1):
                known[value] = found
        else:
            least, greatest = (0, 1) if value.dtype == torch.bool else limits(value.dtype)
            known[value] = found if found and least <= found[0] and found[1] <= greatest else (least, greatest)
    return known


def _range(value: Value, known: dict[Node, Interval]) -> Interval | None:
    """Before any wrapping or rounding."""
    match value:
        case Const() if float(value.number).is_integer():
            return int(value.number), int(value.number)
        case IndexValue():
            return value.index.bounds
        case Cast():
            return known.get(value.operand)
        case Apply(op="where", operands=(condition, a, b)) if a in known and b in known:
            possible = [known[a if outcome else b] for outcome in known[condition]]
            return min(low for low, _ in possible), max(high for _, high in possible)
        case Apply(op="sub", operands=(a, Apply(op="mul", operands=(Apply(op="quotient") as times, b)))):
            if times.operands == (a, b) and known[a][0] >= 0 and known[b][0] > 0:  # A remainder.
                return 0, known[b][1] - 1
        case Apply(operands=(a, b)) if a in known and b in known:
            return _binary(value, known[a], known[b])
    return None


def _binary(value: Apply, a: Interval, b: Interval) -> Interval | None:
    function = _MONOTONIC.get(value.op)
    if value.dtype == torch.bool and value.op in ("and", "or"):
        function = min if value.op == "and" else max
    elif not value.dtype.is_floating_point and (value.op == "mul" or 0 <= b[0] <= b[1] < 64):
        function = _MONOTONIC_IN_INTEGERS.get(value.op, function)
    if value.op == "quotient" and a[0] >= 0 and b[0] > 0:
        function = operator.floordiv
    if function:
        corners = [int(function(x, y)) for x in a for y in b]
        return min(corners), max(corners)
    if value.op == "and" and (ends := [high for low, high in (a, b) if low >= 0]):
        return 0, min(ends)
    if value.op in ("or", "xor") and min(a[0], b[0]) >= 0:
        return 0, 2 ** int(max(a[1], b[1])).bit_length() - 1
    return None
