"""Prints the loops around a vector loop's body: whole steps, and then a tail under a mask."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

STEP = 64
"""The lanes between one prefetch and the next. They fill whole cache lines of any type."""
_WIDEST_VECTOR_BYTES = 64

Lines = Callable[[str, str], list[str]]
"""From the first lane of a step and the number of its lanes."""


class LaneLoop(NamedTuple):
    length: str
    max_length: int
    pragma: Sequence[str]
    body: Sequence[str]
    """For the lane named `lane`."""
    narrowest: int | None
    """The size of the smallest element in memory, if the compiler can vectorise the body under a mask."""

    def lines(self, before: Lines, after: Lines) -> list[str]:
        """`before` and `after` give what surrounds each step."""
        if self.max_length <= STEP or not (before("0", self.length) or after("0", self.length)):
            return [*before("0", self.length), *self._all_lanes(), *after("0", self.length)]
        whole, rest = f"({self.length}) / {STEP} * {STEP}", f"({self.length}) % {STEP}"
        step = [*before("step", str(STEP)), *self._plain("step", f"step + {STEP}"), *after("step", str(STEP))]
        lines = _block(f"for (i64 step = 0; step < {whole}; step += {STEP})", step)
        if not self._is_multiple_of(STEP):
            tail = self._masked(whole) if self.narrowest else self._plain(whole, self.length)
            lines += [*before(whole, rest), *tail, *after(whole, rest)]
        return lines

    def _all_lanes(self) -> list[str]:
        # GCC itself finishes a loop with half a vector.
        if not self.narrowest or self._is_multiple_of(_WIDEST_VECTOR_BYTES // 2 // self.narrowest):
            return self._plain("0", self.length)
        if self.max_length * self.narrowest <= _WIDEST_VECTOR_BYTES:
            return self._masked("0")
        whole = f"(({self.length}) & -{self._vector})"
        return [*self._plain("0", whole), *self._masked(whole)]

    @property
    def _vector(self) -> str:
        return f"(VECTOR_BYTES / {self.narrowest})"

    def _is_multiple_of(self, lanes: int) -> bool:
        return self.length.isdigit() and int(self.length) % lanes == 0

    def _plain(self, first: str, end: str) -> list[str]:
        return [*self.pragma, *_block(f"for (i64 lane = {first}; lane < {end}; lane++)", self.body)]

    def _masked(self, first: str) -> list[str]:
        """GCC would end a loop in scalar code, but it turns a condition into masked loads and stores."""
        one_lane = ["const i64 lane = step + slot;", *_block(f"if (i32(slot) < i32({self.length} - step))", self.body)]
        vector = [*self.pragma, *_block(f"for (i64 slot = 0; slot < {self._vector}; slot++)", one_lane)]
        return _block(f"for (i64 step = {first}; step < {self.length}; step += {self._vector})", vector)


def _block(header: str, body: Sequence[str]) -> list[str]:
    return [f"{header} {{", *(f"    {line}" for line in body), "}"]
