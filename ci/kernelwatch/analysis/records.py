"""What is on record about a point besides its value: its machine and toolchain, its version and its fingerprint."""

from collections import Counter
from itertools import pairwise

import numpy as np

from kernelwatch.analysis.cause import same_launches
from kernelwatch.analysis.ragged import Flags, Ints
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.details import Details
from kernelwatch.results.fingerprint import Fingerprint
from kernelwatch.results.history import History
from kernelwatch.results.side_files import SideFiles

_RESTLESS = 4
"""A fact that changes this often, and in one of this many runs, tells of a pool of runners and explains nothing."""


class Records:
    def __init__(self, history: History, tracks: Tracks, side_files: SideFiles) -> None:
        self._tracks, self._side_files = tracks, side_files
        self._facts = _steady_facts(history)
        numbers: dict[frozenset[tuple[str, str]], int] = {}
        self._setup = np.array([numbers.setdefault(frozenset(one.items()), len(numbers)) for one in self._facts])

    def new_version(self, before: Ints, after: Ints) -> Flags:
        old, new = self._tracks.version[before], self._tracks.version[after]
        differs: Flags = (old != new) & (old >= 0) & (new >= 0)
        return differs

    def new_setup(self, before: Ints, after: Ints) -> Flags:
        differs: Flags = self._setup[self._tracks.run[before]] != self._setup[self._tracks.run[after]]
        return differs

    def new_code(self, points: Ints) -> Flags:
        """Whether each point launched other kernels than the one before it."""
        runs, differs = self._tracks.run[points], np.zeros(len(points), bool)
        known = np.flatnonzero(self._side_files.present[runs])
        for at in known[np.argsort(runs[known])]:
            pair = self.fingerprints(points[at] - 1, points[at])
            differs[at] = pair is not None and not same_launches(*pair)
        return differs

    def changed_facts(self, before: int, after: int) -> dict[str, tuple[str, str]]:
        """A fact that only one of the two records may have been so all along."""
        runs = self._tracks.run[before], self._tracks.run[after]
        if self._setup[runs[0]] == self._setup[runs[1]]:
            return {}
        old, new = (self._facts[run] for run in runs)
        return {name: (was, new[name]) for name, was in old.items() if new.get(name, was) != was}

    def details(self, point: int) -> Details | None:
        row = self._tracks.rows.row_of(np.array([point]))[0]
        return self._side_files.details(self._tracks.ids[row], self._tracks.run[point])

    def fingerprints(self, before: int, after: int) -> tuple[Fingerprint, Fingerprint] | None:
        old, new = (details and details.fingerprint for details in map(self.details, (before, after)))
        return (old, new) if old and new else None


def _steady_facts(history: History) -> list[dict[str, str]]:
    facts: list[dict[str, str]] = history.runs["toolchain"].tolist()
    for runs in history.runs.groupby(["machine", "env"]).indices.values():
        pairs = pairwise(facts[run] for run in runs)
        changes = Counter(name for old, new in pairs for name in old if new.get(name, old[name]) != old[name])
        if restless := {name for name, count in changes.items() if count >= max(_RESTLESS, len(runs) / _RESTLESS)}:
            for run in runs:
                facts[run] = {name: value for name, value in facts[run].items() if name not in restless}
    return facts
