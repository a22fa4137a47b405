"""A testbed is a machine with one environment. Within it a series has a *rank* and a run a *turn*.

Shards hold only ranks and turns, so a result for one testbed leaves the shards of the others as they were.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Ints, Rows
from kernelwatch.results.history import History

MISSED = 3
"""How many measurements in a row must be missing for a series or a testbed to be stale."""


@dataclass(frozen=True, eq=False)
class Testbed:
    machine: str
    env: str
    runs: Ints
    places: Ints
    series: Ints

    @property
    def label(self) -> str:
        return f"{self.machine}/{self.env}"


class Testbeds:
    def __init__(self, history: History) -> None:
        runs, series = (table.groupby(["machine", "env"]).indices for table in (history.runs, history.series))
        places = history.runs["place"].to_numpy()
        keys: list[Any] = list(series)
        self._all = [
            Testbed(key[0], key[1], np.asarray(runs[key]), places[runs[key]], np.asarray(series[key])) for key in keys
        ]
        self._all.sort(key=lambda one: (-one.places[-1], one.machine, one.env))
        self.of_series, self.rank = np.zeros((2, len(history.series)), np.int32)
        self.turn = np.zeros(len(history.runs), np.int32)
        for number, one in enumerate(self._all):
            self.of_series[one.series] = number
            self.rank[one.series] = np.arange(len(one.series))
            self.turn[one.runs] = np.arange(len(one.runs))
        self.points = Rows(np.bincount(history.points["series"].to_numpy()))
        """How the history's points divide into series."""

    def __iter__(self) -> Iterator[Testbed]:
        """The one with the newest commit first."""
        return iter(self._all)

    def health(self, testbed: Testbed) -> str:
        """`ok`; `stale` if it has fallen behind by its own pace; `retired` if another environment took its place."""
        last, gaps = testbed.places[-1], np.diff(pd.unique(testbed.places))
        neighbours = (other for other in self._all if other.machine == testbed.machine)
        if any(other.places[0] > last for other in neighbours):
            return "retired"
        pace = np.median(gaps) if len(gaps) else 1
        return "stale" if self._all[0].places[-1] - last >= MISSED * pace else "ok"


def toolchains(history: History, testbed: Testbed) -> list[dict[str, Any]]:
    """The `facts` of the first run, and of each `turn` at which they changed."""
    facts = history.runs["toolchain"].to_numpy()[testbed.runs]
    return [{"turn": turn, "facts": now} for turn, now in enumerate(facts) if turn == 0 or now != facts[turn - 1]]
