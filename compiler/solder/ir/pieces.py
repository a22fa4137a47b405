"""Cuts an axis into pieces, within each of which masks, wrap-arounds and clamps are settled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from solder.ir.index import ZERO, FloorDiv, Index, Mod, Var, as_index, nonnegative, within
from solder.ir.mask import NEVER, Mask, holds
from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.values import Apply, Const, IndexValue, Indirect, Value

_EXTREMA = ("maximum", "minimum")


class Turn(NamedTuple):
    """Where along an axis a condition changes."""

    position: Index
    rising: bool
    """It holds from the position on, rather than before it."""


def turn_of(condition: Index, axis: Var) -> Turn | None:
    """Where `condition >= 0` changes, if sizes alone decide that."""
    varying = [atom for atom in condition.children if atom.free]
    if len(varying) != 1 or not (slope := condition.coefficient(varying[0]).static):
        return None
    atom, rest = varying[0], condition.uniform_part
    position = -(rest // slope) if slope > 0 else rest // -slope + 1
    if atom is axis:
        return Turn(position, slope > 0)
    if isinstance(atom, FloorDiv) and (inner := turn_of(atom.dividend - position * atom.divisor, axis)):
        return Turn(inner.position, inner.rising == (slope > 0))
    return None


def conditions_of(node: Node) -> Iterator[Index]:
    """The conditions at whose turns the node changes its form."""
    if isinstance(node, Mask):
        yield from node.conditions
    elif isinstance(node, Mod) and nonnegative(node.size * 2 - 1 - node.dividend):
        yield from (node.dividend, node.dividend - node.size)
    elif isinstance(node, Indirect) and (index := _first_index(node.value)):
        yield from (index, node.size - 1 - index)


class Piece(NamedTuple):
    axis: Var
    start: Index
    local: Var
    """Counts from the start."""

    def restrict(self, roots: Iterable[N]) -> tuple[N, ...]:
        """The nodes as they are within the piece, in terms of its own variable."""
        return tuple(roots) if self.local is self.axis else rewrite(roots, self._rule)

    def _rule(self, node: Node, new: Lookup) -> Node | None:
        if self.axis not in node.free:
            return node  # Also a finished reduction, whose body ranges over the whole axis.
        if node is self.axis:
            return self.start + self.local.index
        if isinstance(node, Mask):
            settled = {condition: self._settle(condition) for condition in node.conditions}
            return NEVER if False in settled.values() else holds(*(new(c) for c in settled if settled[c] is None))
        if isinstance(node, Indirect) and (index := _plain_index(new(node.value))) is not None:
            return _clamped(index, node.size)
        return None

    def _settle(self, condition: Index) -> bool | None:
        if turn := turn_of(condition, self.axis):
            if nonnegative(self.start - turn.position):
                return turn.rising
            if nonnegative(turn.position - self.start - self.local.size):
                return not turn.rising
        return None


def pieces_of(axis: Var, cuts: Iterable[Index]) -> list[Piece]:
    ends = [*cuts, axis.size]
    if len(ends) == 1:
        return [Piece(axis, ZERO, axis)]
    spans = zip([ZERO, *ends], ends, strict=False)
    return [Piece(axis, start, Var(end - start, axis.name, axis.inner)) for start, end in spans]


def _first_index(value: Value) -> Index | None:
    while isinstance(value, Apply) and value.op in _EXTREMA:
        value = value.operands[0]
    return value.index if isinstance(value, IndexValue) else None


def _plain_index(value: Value, depth: int = 4) -> Index | None:
    """An integer value as an index, if it is one but for negations, and extrema that bounds decide."""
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
    return (high if value.op == "maximum" else low) if nonnegative(high - low) else None


def _clamped(index: Index, size: Index) -> Index | None:
    if nonnegative(-index):
        return ZERO
    return size - 1 if nonnegative(index - size + 1) else index if within(index, size) else None
