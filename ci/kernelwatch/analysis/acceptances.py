"""Which of a history's slowdowns the accepted changes cover."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History
from kernelwatch.results.places import Places

_COLUMNS = ("series", "kind", "source", "before", "commit_index", "earliest", "latest", "old", "new", "cost")


def accepted_reasons(
    changes: pd.DataFrame, costs: Floats, history: History, accepted: Sequence[Acceptance]
) -> NDArray[np.object_]:
    """The reason for each change, or "". `costs` are logarithms, and positive for a slowdown."""
    reasons = np.full(len(changes), "", object)
    if accepted:
        for at, one in Coverage(changes, costs, history).of(accepted).items():
            reasons[at] = one.reason
    return reasons


def place_acceptances(accepted: Sequence[Acceptance], places: Places) -> Iterator[tuple[Acceptance, int, int]]:
    """Each acceptance that the history can place, with the first and the last place at which its change may show."""
    for one in {one.change: one for one in accepted}.values():
        commit = one.commit or one.landed
        if commit and (last := places.first_with(commit)) is not None:
            start = places.last_in(one.after)
            yield one, last if start is None else min(start + 1, last), last


class Coverage:
    """Matches acceptances to one table of changes. A change is given by its position in that table."""

    def __init__(self, changes: pd.DataFrame, costs: Floats, history: History) -> None:
        self._places, self._costs = Places(history), costs
        self._change = {name: changes[name].to_numpy() for name in _COLUMNS}
        for name in "name", "machine", "env":
            self._change[name] = history.series[name].to_numpy()[self._change["series"]]
        self._by_name = changes.groupby(self._change["name"]).indices

    def of(self, accepted: Sequence[Acceptance]) -> dict[int, Acceptance]:
        """The acceptance of each covered change. Narrow ones take precedence, and do not affect the others."""
        wide: dict[int, Acceptance] = {}
        narrow: dict[int, Acceptance] = {}
        for one, first, last in place_acceptances(accepted, self._places):
            near = self._near(one.benchmark, first, last)
            if one.is_narrow:
                narrow |= dict.fromkeys(self._best_fits(one, near, first, last), one)
            else:
                free = [at for at in near.tolist() if at not in wide]
                wide |= dict.fromkeys(self._within_limit(one, free), one)
        return wide | narrow

    def _near(self, name: str, first: int, last: int) -> Ints:
        """The benchmark's slowdowns that may lie between these places, the nearest first."""
        change = self._change
        near = np.asarray(self._by_name.get(name, []), np.int64)
        near = near[(self._costs[near] > 0) & (change["latest"][near] >= first) & (change["earliest"][near] <= last)]
        start, end = change["before"][near] + 1, change["commit_index"][near]
        distance = np.maximum(start - last, 0) + np.maximum(first - end, 0)
        is_elsewhere = (start != first) | (end != last)
        return near[np.lexsort((-end, is_elsewhere, distance))]

    def _within_limit(self, one: Acceptance, near: list[int]) -> Iterator[int]:
        """In each series, the nearest slowdowns, until they add up to the limit."""
        totals: dict[int, float] = {}
        for at in near:
            series = self._change["series"][at]
            totals[series] = totals.get(series, 0) + self._costs[at]
            if totals[series] <= math.log1p(one.up_to):
                yield at

    def _best_fits(self, one: Acceptance, near: Ints, first: int, last: int) -> list[int]:
        """In each series, the nearest slowdown in the entry's scope, if it keeps to the limit."""
        change = self._change
        for key, value in one.scope._asdict().items():
            if value is not None:
                near = near[change[key][near] == value]
        # A drift's ends move as results come in. Once most of it lies elsewhere, it is not the one that was accepted.
        middle = (change["before"][near] + change["commit_index"][near] + 1) // 2
        near = near[(change["kind"][near] != "drift") | ((first <= middle) & (middle <= last))]
        nearest = near[np.unique(change["series"][near], return_index=True)[1]]
        return [at for at in nearest.tolist() if self._keeps_to_limit(one, at)]

    def _keeps_to_limit(self, one: Acceptance, at: int) -> bool:
        if one.worst_value is None:
            return bool(self._costs[at] <= math.log1p(one.up_to))
        old, new, cost = (self._change[name][at] for name in ("old", "new", "cost"))
        return math.isnan(cost) and bool(new <= one.worst_value if new > old else new >= one.worst_value)
