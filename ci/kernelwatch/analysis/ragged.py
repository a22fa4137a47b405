"""Rows of unequal length in one flat array, so that NumPy works on thousands of series at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = TypeVar("Array", bound=NDArray[Any])


@dataclass(frozen=True)
class Rows:
    """How a flat array divides into rows. No row is empty."""

    sizes: Ints

    @classmethod
    def starting_at(cls, starts: Ints, total: int) -> "Rows":
        return cls(np.diff(starts, append=total))

    @classmethod
    def of_equal(cls, labels: NDArray[Any]) -> "Rows":
        """A row for each run of equal labels."""
        return cls.starting_at(np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]][: len(labels)]), len(labels))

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
        return self.spread(np.arange(len(self)))

    @cached_property
    def column(self) -> Ints:
        """Each element's place in its row."""
        return np.arange(self.sizes.sum()) - self.spread(self.starts)

    def row_of(self, elements: Ints) -> Ints:
        return np.searchsorted(self.stops, elements, side="right")

    def spread(self, each: Array) -> Array:
        """From one value a row to one an element."""
        return each.repeat(self.sizes)  # type: ignore[return-value]

    def sum(self, values: NDArray[Any]) -> Floats:
        return np.add.reduceat(values, self.starts, dtype=float)

    def shares(self, values: Floats) -> Floats:
        """Scaled so that each row sums to 1."""
        return values / self.spread(self.sum(values))

    def max(self, values: Array) -> Array:
        return np.maximum.reduceat(values, self.starts)  # type: ignore[return-value]

    def cumsum(self, values: Floats) -> Floats:
        total = np.cumsum(values)
        return total - self.spread(total[self.starts] - values[self.starts])

    def previous(self, values: Floats) -> Floats:
        """Each element's predecessor. The first of a row has the last."""
        shifted = np.roll(values, 1)
        shifted[self.starts] = values[self.stops - 1]
        return shifted

    def jumps(self, values: Floats, lag: int = 1) -> Floats:
        """How far each element lies from the one `lag` before it. The first of a row are mirrored onto later ones."""
        other = np.roll(values, lag)
        edge = np.flatnonzero(self.column < lag)
        other[edge] = values[np.minimum(edge + lag, self.stops[self.row[edge]] - 1)]
        return np.abs(values - other)

    def first(self, flags: Flags) -> Ints:
        """The first flagged element of each row, which must have one."""
        flagged = np.flatnonzero(flags)
        return flagged[np.searchsorted(flagged, self.starts)]

    def argmax(self, values: Floats) -> Ints:
        return self.first(values == self.spread(self.max(values)))

    def quantiles(self, values: NDArray[Any], *shares: float | Floats) -> list[Floats]:
        """Exact to single precision, which lets one sort of integers order every row."""
        keys = np.sort(self.row << 32 | _ordinals(values))
        found = []
        for share in shares:
            place = share * (self.sizes - 1)
            low, high = (_from_ordinals(keys[self.starts + end(place).astype(int)]) for end in (np.floor, np.ceil))
            found.append(low + (high - low) * (place % 1))
        return found

    def median(self, values: NDArray[Any]) -> Floats:
        return self.quantiles(values, 0.5)[0]

    def ranks(self, values: NDArray[Any]) -> Floats:
        """Each element's rank in its row, between -1/2 and 1/2. Ties share theirs."""
        keys = self.row << 32 | _ordinals(values)
        order = np.argsort(keys)
        ties = Rows.of_equal(keys[order])
        ranks = np.empty(len(keys))
        ranks[order] = ties.spread(ties.starts + ties.sizes / 2)
        return (ranks - self.spread(self.starts)) / self.spread(self.sizes) - 0.5


def windows(starts: Ints, stops: Ints) -> tuple[Rows, Ints]:
    """Slices of a flat array as rows of their own, and the index that gathers them."""
    rows = Rows(stops - starts)
    return rows, np.arange(rows.sizes.sum()) + rows.spread(starts - rows.starts)


def _ordinals(values: NDArray[Any]) -> NDArray[np.uint32]:
    """Unsigned integers in the order of the values."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)
    return (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)


def _from_ordinals(keys: Ints) -> Floats:
    bits = keys.astype(np.uint32).view(np.int32)
    return (bits ^ (~bits >> 31 | np.int32(-(2**31)))).view(np.float32).astype(float)
