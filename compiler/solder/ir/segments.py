"""Index-set splitting: cuts an axis into segments, within each of which masks, modulos and clamps simplify away."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from solder.ir.index import ZERO, FloorDiv, Index, Mod, Var, as_index, nonnegative, within
from solder.ir.mask import NEVER, Mask, ge_zero
from solder.ir.node import Lookup, N, Node, find, rewrite
from solder.ir.values import Apply, Const, IndexValue, Indirect, Value

_EXTREMA = ("maximum", "minimum")


class Boundary(NamedTuple):
    """Where along an axis a condition changes."""

    position: Index
    rising: bool
    """The condition is true from the position on, rather than before it."""


def boundary_of(condition: Index, axis: Var) -> Boundary | None:
    """Where `condition >= 0` changes, if sizes alone decide that."""
    varying = [atom for atom in condition.children if atom.free]
    if len(varying) != 1 or not (slope := condition.coefficient(varying[0]).static):
        return None
    atom, rest = varying[0], condition.uniform_part
    if find(Indirect, [rest]):
        return None
    position = -(rest // slope) if slope > 0 else rest // -slope + 1
    if atom is axis:
        return Boundary(position, slope > 0)
    if isinstance(atom, FloorDiv) and (inner := boundary_of(atom.dividend - position * atom.divisor, axis)):
        return Boundary(inner.position, inner.rising == (slope > 0))
    return None


def conditions_of(node: Node) -> Iterator[Index]:
    """The conditions at whose boundaries the node changes its form."""
    if isinstance(node, Mask):
        yield from node.conditions
    elif isinstance(node, Mod) and nonnegative(node.size * 2 - 1 - node.dividend):
        yield from (node.dividend, node.dividend - node.size)
    elif isinstance(node, Indirect) and (index := _first_index(node.value)):
        yield from (index, node.size - 1 - index)


class Segment(NamedTuple):
    axis: Var
    start: Index
    local: Var
    """The segment's own loop variable, which counts from `start`."""

    def restrict(self, roots: Iterable[N]) -> tuple[N, ...]:
        """The nodes as they are within the segment, in terms of `local`."""
        return tuple(roots) if self.local is self.axis else rewrite(roots, self._rule)

    def _rule(self, node: Node, new: Lookup) -> Node | None:
        if self.axis not in node.free:
            return node  # Also a finished reduction, whose body ranges over the whole axis.
        if node is self.axis:
            return self.start + self.local.index
        if isinstance(node, Mask):
            outcomes = {condition: self._outcome(condition) for condition in node.conditions}
            if False in outcomes.values():
                return NEVER
            return ge_zero(*(new(condition) for condition, outcome in outcomes.items() if outcome is None))
        if isinstance(node, Indirect) and (index := _plain_index(new(node.value))) is not None:
            return _clamped(index, node.size)
        return None

    def _outcome(self, condition: Index) -> bool | None:
        """Whether the condition is true or false throughout the segment. None if that is not known."""
        if boundary := boundary_of(condition, self.axis):
            if nonnegative(self.start - boundary.position):
                return boundary.rising
            if nonnegative(boundary.position - self.start - self.local.size):
                return not boundary.rising
        return None


def segments_of(axis: Var, split_points: Iterable[Index]) -> list[Segment]:
    ends = [*split_points, axis.size]
    if len(ends) == 1:
        return [Segment(axis, ZERO, axis)]
    spans = zip([ZERO, *ends], ends, strict=False)
    return [Segment(axis, start, Var(end - start, axis.name, axis.is_reduced)) for start, end in spans]


def _first_index(value: Value) -> Index | None:
    while isinstance(value, Apply) and value.op in _EXTREMA:
        value = value.operands[0]
    return value.index if isinstance(value, IndexValue) else None


def _plain_index(value: Value, depth: int = 4) -> Index | None:
    """The index that equals an integer value. Looks through negations, and minima and maxima that bounds decide."""
    if isinstance(value, IndexValue | Const):
        index = value.index if isinstance(value, IndexValue) else as_index(int(value.number))
        return index if value.dtype.itemsize == 8 or index.largest_magnitude < 2**31 - 1 else None
    if not (depth and isinstance(value, Apply) and value.op in (*_EXTREMA, "mul")):
        return None
    first, second = (_plain_index(operand, depth - 1) for operand in value.operands)
    if first is None or second is None:
        return None
    if value.op == "mul":
        return -first if second.static == -1 else None
    low, high = (first, second) if nonnegative(second - first) else (second, first)
    if not nonnegative(high - low):
        return None
    return high if value.op == "maximum" else low


def _clamped(index: Index, size: Index) -> Index | None:
    if nonnegative(-index):
        return ZERO
    if nonnegative(index - size + 1):
        return size - 1
    return index if within(index, size) else None
