"""Rows of unequal length in one flat array, so that NumPy works on thousands of series at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = TypeVar("Array", bound=NDArray[Any])


@dataclass(frozen=True)
class Columns:
    """The base of a record whose fields are arrays of one length."""

    def take(self, which: Ints | Flags) -> Self:
        return replace(self, **{name: column[which] for name, column in vars(self).items()})


@dataclass(frozen=True)
class Rows:
    """How a flat array divides into rows. No row is empty."""

    sizes: Ints

    @classmethod
    def split_at(cls, is_first: Flags) -> "Rows":
        return cls(np.diff(np.flatnonzero(is_first), append=len(is_first)))

    @classmethod
    def of_equal(cls, labels: NDArray[Any]) -> "Rows":
        """A row for each run of equal labels."""
        is_first = np.ones(len(labels), bool)
        is_first[1:] = labels[1:] != labels[:-1]
        return cls.split_at(is_first)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def stops(self) -> Ints:
        return np.cumsum(self.sizes)

    @cached_property
    def starts(self) -> Ints:
        return self.stops - self.sizes

    @cached_property
    def row(self) -> Ints:
        """Each element's row."""
        return self.repeat(np.arange(len(self)))

    @cached_property
    def column(self) -> Ints:
        """Each element's position in its row."""
        return np.arange(self.sizes.sum()) - self.repeat(self.starts)

    def row_of(self, elements: Ints) -> Ints:
        return np.searchsorted(self.stops, elements, side="right")

    def repeat(self, per_row: Array) -> Array:
        """Each row's value, repeated for each of its elements."""
        return per_row.repeat(self.sizes)  # type: ignore[return-value]

    def sum(self, values: NDArray[Any]) -> Floats:
        return np.add.reduceat(values, self.starts, dtype=float)

    def normalise(self, values: Floats) -> Floats:
        """Scaled so that each row sums to 1."""
        return values / self.repeat(self.sum(values))

    def max(self, values: Array) -> Array:
        return np.maximum.reduceat(values, self.starts)  # type: ignore[return-value]

    def cumsum(self, values: Floats) -> Floats:
        total = np.cumsum(values)
        return total - self.repeat(total[self.starts] - values[self.starts])

    def previous(self, values: Floats) -> Floats:
        """The element before each one. The first of a row wraps around to the last."""
        shifted = np.roll(values, 1)
        shifted[self.starts] = values[self.stops - 1]
        return shifted

    def jumps(self, values: Floats, lag: int = 1) -> Floats:
        """Each element's distance from the one `lag` before it, or at the start of a row, from the one after."""
        other = np.roll(values, lag)
        edge = np.flatnonzero(self.column < lag)
        other[edge] = values[np.minimum(edge + lag, self.stops[self.row[edge]] - 1)]
        return np.abs(values - other)

    def first(self, flags: Flags) -> Ints:
        """The first flagged element of each row, which must have one."""
        flagged = np.flatnonzero(flags)
        return flagged[np.searchsorted(flagged, self.starts)]

    def argmax(self, values: Floats) -> Ints:
        return self.first(values == self.repeat(self.max(values)))

    def quantiles(self, values: NDArray[Any], *shares: float | Floats) -> list[Floats]:
        """Exact to single precision, so that a row's number and a value fit one integer, and one sort does all."""
        keys = np.sort(self.row << 32 | _ordinals(values))
        found = []
        for share in shares:
            position = share * (self.sizes - 1)
            low = _from_ordinals(keys[self.starts + np.floor(position).astype(int)])
            high = _from_ordinals(keys[self.starts + np.ceil(position).astype(int)])
            found.append(low + (high - low) * (position % 1))
        return found

    def ranks(self, values: NDArray[Any]) -> Floats:
        """Each element's rank in its row, between -1/2 and 1/2. Ties share theirs."""
        keys = self.row << 32 | _ordinals(values)
        order = np.argsort(keys)
        ties = Rows.of_equal(keys[order])
        ranks = np.empty(len(keys))
        ranks[order] = ties.repeat(ties.starts + ties.sizes / 2)
        return (ranks - self.repeat(self.starts)) / self.repeat(self.sizes) - 0.5


def slices(starts: Ints, stops: Ints) -> tuple[Rows, Ints]:
    """The slices `start:stop` of a flat array as rows, and the index that gathers their elements."""
    rows = Rows(stops - starts)
    return rows, np.arange(rows.sizes.sum()) + rows.repeat(starts - rows.starts)


def _ordinals(values: NDArray[Any]) -> NDArray[np.uint32]:
    """Unsigned integers that sort as the values do. Adding 0 turns -0.0 into 0.0."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)
    return (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)


def _from_ordinals(keys: Ints) -> Floats:
    bits = keys.astype(np.uint32).view(np.int32)
    return (bits ^ (~bits >> 31 | np.int32(-(2**31)))).view(np.float32).astype(float)
