"""A control is the same benchmark on the same machine, with one parameter that takes the project's code out."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.analysis.shifts import LEAST
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History

_WINDOW = 30
_BLUR = 3
"""A control's own step may be placed this far from the one that it shares."""


class Control(NamedTuple):
    name: str
    finding: Literal["moved alike", "did not move alike", "is too noisy to tell"]

    @property
    def explains(self) -> bool:
        return self.finding == "moved alike"


class Controls:
    def __init__(self, history: History, tracks: Tracks, values: Floats, starts: Ints, names: Sequence[str]) -> None:
        """`starts` are those of all levels."""
        self._tracks, self._names = tracks, {repr(name): name for name in names}
        self._values, self._edges = values, np.r_[starts, len(values)]
        columns = (
            history.series[name].to_numpy()[tracks.ids] for name in ("machine", "env", "benchmark", "param_values")
        )
        self._keys: list[tuple[Any, ...]] = list(zip(*columns, strict=True))
        self._rows = {key: row for row, key in enumerate(self._keys) if self.name_of(row)}

    def name_of(self, row: int) -> str:
        """Empty unless the row is itself a control."""
        return next((self._names[value] for value in self._keys[row][-1] if value in self._names), "")

    def beside(self, move: Any) -> Control | None:
        """The first control that was measured on both sides of the move."""
        if not self._rows or self.name_of(move.row):
            return None
        tracks = self._tracks
        for row in self._candidates(move.row):
            start, stop = tracks.rows.starts[row], tracks.rows.stops[row]
            ends = [tracks.place[move.before] + 1, tracks.place[move.cut]]
            until, since = start + np.searchsorted(tracks.place[start:stop], ends)
            if until > start and since < stop:
                shift, error = self._shift(start, until, since, stop)
                size, along = abs(move.shift), shift * np.sign(move.shift)
                if size - along >= max(LEAST * tracks.slowdown[move.row], size / 3, 3 * error):
                    return Control(self.name_of(row), "did not move alike")
                moved = along > max(size / 3, 2 * error)
                return Control(self.name_of(row), "moved alike" if moved else "is too noisy to tell")
        return None

    def _shift(self, start: int, until: int, since: int, stop: int) -> tuple[float, float]:
        """From a series' level before `until` to that from `since` on, with its standard error."""
        first = self._edges[np.searchsorted(self._edges, max(until - _BLUR, start + 1)) - 1]
        last = self._edges[np.searchsorted(self._edges, min(since + _BLUR + 1, stop))]
        old, new = self._values[max(first, until - _WINDOW) : until], self._values[since : min(last, since + _WINDOW)]
        jumps = np.abs(np.r_[np.diff(old), np.diff(new)])
        # Under Gaussian noise the median jump is 0.95 standard deviations, and a median's error 1.25 times a mean's.
        error = 1.3 * np.median(jumps) * np.sqrt(1 / len(old) + 1 / len(new)) if len(jumps) else np.inf
        return float(np.median(new) - np.median(old)), float(error)

    def _candidates(self, row: int) -> Iterator[int]:
        *benchmark, values = self._keys[row]
        for name in self._names:
            for axis in range(len(values)):
                if (key := (*benchmark, (*values[:axis], name, *values[axis + 1 :]))) in self._rows:
                    yield self._rows[key]
