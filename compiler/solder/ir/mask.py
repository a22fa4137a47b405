"""Masks: the conditions on indices under which a load touches memory."""

from __future__ import annotations

from solder.ir.index import Index, as_index, nonnegative
from solder.ir.node import Lookup, Node


class Mask(Node):
    """Holds where every one of `conditions` is at least 0."""

    conditions: tuple[Index, ...]
    child_fields = ("conditions",)

    def rebuild(self, new: Lookup) -> Mask:
        return ge_zero(*map(new, self.conditions))

    def __and__(self, other: Mask) -> Mask:
        return ge_zero(*self.conditions, *other.conditions)


ALWAYS = Mask(())
NEVER = Mask((as_index(-1),))


def ge_zero(*conditions: Index) -> Mask:
    """The mask that holds where every index is at least 0. Conditions that bounds or other conditions imply go."""
    kept: list[Index] = []
    for condition in sorted(set(conditions), key=lambda index: index.digest):
        if nonnegative(-condition - 1) or any(nonnegative(-condition - other - 1) for other in kept):
            return NEVER
        if not nonnegative(condition) and not any(nonnegative(condition - other) for other in kept):
            kept = [other for other in kept if not nonnegative(other - condition)] + [condition]
    return Mask(tuple(kept))


def in_bounds(index: Index, size: Index) -> Mask:
    return ge_zero(index, size - 1 - index)
