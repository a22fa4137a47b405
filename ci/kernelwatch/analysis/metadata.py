"""What was recorded with each point besides its value: the machine, the toolchain and the fingerprint."""

from collections import Counter
from itertools import pairwise

import numpy as np

from kernelwatch.analysis.cause import same_launches
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Flags, Ints
from kernelwatch.fingerprint import Fingerprint
from kernelwatch.results.details import Details
from kernelwatch.results.details_files import DetailsFiles
from kernelwatch.results.history import History

_VOLATILE_CHANGES, _VOLATILE_SHARE = 4, 0.25
"""A fact that changes this many times, and in this share of the runs, comes from a pool of runners and is ignored."""


class Metadata:
    """A *fact* is one entry of a run's toolchain, such as its GPU or its version of Triton."""

    def __init__(self, history: History, observations: Observations, details_files: DetailsFiles) -> None:
        self._observations, self._details_files = observations, details_files
        self.has_details = bool(details_files.present.any())
        self._facts = _steady_facts(history)
        # Runs with equal facts get equal numbers, which NumPy can compare.
        numbers: dict[frozenset[tuple[str, str]], int] = {}
        self._numbers = np.array([numbers.setdefault(frozenset(one.items()), len(numbers)) for one in self._facts])

    def new_facts(self, before: Ints, after: Ints) -> Flags:
        run = self._observations.run
        differs: Flags = self._numbers[run[before]] != self._numbers[run[after]]
        return differs

    def new_kernels(self, points: Ints) -> Flags:
        """Whether each point launched other kernels than the one before it."""
        runs, differs = self._observations.run[points], np.zeros(len(points), bool)
        recorded = np.flatnonzero(self._details_files.present[runs])
        # Run by run, so that each details file is read once.
        for at in recorded[np.argsort(runs[recorded])]:
            pair = self.fingerprints(points[at] - 1, points[at])
            differs[at] = pair is not None and not same_launches(*pair)
        return differs

    def changed_facts(self, before: int, after: int) -> dict[str, tuple[str, str]]:
        """Old and new values by name. A fact that only one of the two runs records does not count as changed."""
        old, new = (self._facts[self._observations.run[point]] for point in (before, after))
        return {name: (was, new[name]) for name, was in old.items() if new.get(name, was) != was}

    def details(self, point: int) -> Details | None:
        run = self._observations.run[point]
        if not self._details_files.present[run]:
            return None
        row = self._observations.rows.row_of(np.array([point]))[0]
        return self._details_files.details(self._observations.series[row], run)

    def fingerprints(self, before: int, after: int) -> tuple[Fingerprint, Fingerprint] | None:
        old, new = self.details(before), self.details(after)
        if old and new and old.fingerprint and new.fingerprint:
            return old.fingerprint, new.fingerprint
        return None


def _steady_facts(history: History) -> list[dict[str, str]]:
    facts: list[dict[str, str]] = history.runs["toolchain"].tolist()
    for runs in history.runs.groupby(["machine", "env"]).indices.values():
        pairs = pairwise(facts[run] for run in runs)
        changes = Counter(name for old, new in pairs for name, was in old.items() if new.get(name, was) != was)
        too_many = max(_VOLATILE_CHANGES, _VOLATILE_SHARE * len(runs))
        for run in runs:
            facts[run] = {name: value for name, value in facts[run].items() if changes[name] < too_many}
    return facts
