"""What was recorded with each point besides its value: the machine, the toolchain and the fingerprint."""

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise

import numpy as np

from kernelwatch.analysis.cause import same_launches
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Flags, Ints
from kernelwatch.errors import KernelwatchError
from kernelwatch.fingerprint import Fingerprint
from kernelwatch.results.details import SUFFIX, Details, read_details
from kernelwatch.results.folder import Warn
from kernelwatch.results.history import History

_VOLATILE_CHANGES, _VOLATILE_SHARE = 4, 0.25
"""A fact that changes this many times, and in this share of the runs, comes from a pool of runners and is ignored."""
_MEMORY_FACTS, _MEMORY_TOLERANCE = ("ram", "gpu_ram"), 0.05
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)(\D*)")


class Metadata:
    """A *fact* is one entry of a run's toolchain, such as its GPU or its version of Triton."""

    def __init__(self, history: History, observations: Observations, warn: Warn) -> None:
        self._observations, self._warn = observations, warn
        self._names = history.series["name"].to_numpy()[observations.series]
        self._paths = [path and path.with_suffix(SUFFIX) for path in history.runs["path"]]
        self.has_details = np.array([bool(path and path.is_file()) for path in self._paths], bool)
        """For each run, whether it has a details file that is not known to be broken."""
        # They hold generated source, so those of a long history would not fit in memory.
        self._details_of_run = lru_cache(maxsize=128)(self._read_details)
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
        recorded = np.flatnonzero(self.has_details[runs])
        # Run by run, so that each details file is read once.
        for at in recorded[np.argsort(runs[recorded])]:
            pair = self.fingerprints(points[at] - 1, points[at])
            differs[at] = pair is not None and not same_launches(*pair)
        return differs

    def changed_facts(self, old_run: int, new_run: int) -> dict[str, tuple[str, str]]:
        """Old and new values by name. A fact that only one of the two runs records does not count as changed."""
        old, new = self._facts[old_run], self._facts[new_run]
        return {name: (was, new[name]) for name, was in old.items() if new.get(name, was) != was}

    def details(self, point: int) -> Details | None:
        run = int(self._observations.run[point])
        if not self.has_details[run]:
            return None
        row = self._observations.rows.row_of(np.array([point]))[0]
        return self._details_of_run(run).get(self._names[row])

    def fingerprints(self, before: int, after: int) -> tuple[Fingerprint, Fingerprint] | None:
        old, new = self.details(before), self.details(after)
        if old and new and old.fingerprint and new.fingerprint:
            return old.fingerprint, new.fingerprint
        return None

    def _read_details(self, run: int) -> dict[str, Details]:
        try:
            return read_details(self._paths[run])
        except KernelwatchError as error:
            self.has_details[run] = False
            self._warn(f"{error}; its fingerprints are left out")
            return {}


def _steady_facts(history: History) -> list[dict[str, str]]:
    facts: list[dict[str, str]] = history.runs["toolchain"].tolist()
    for indices in history.runs.groupby(["machine", "env"]).indices.values():
        runs = list(map(int, indices))
        for earlier, run in pairwise(runs):
            same = {
                name: was for name, was in facts[earlier].items() if _is_same_memory(name, was, facts[run].get(name))
            }
            facts[run] = facts[run] | same
        pairs = pairwise(facts[run] for run in runs)
        changes = Counter(name for old, new in pairs for name, was in old.items() if new.get(name, was) != was)
        too_many = max(_VOLATILE_CHANGES, _VOLATILE_SHARE * len(runs))
        for run in runs:
            facts[run] = {name: value for name, value in facts[run].items() if changes[name] < too_many}
    return facts


def _is_same_memory(name: str, old: str, new: str | None) -> bool:
    """The memory that a system reports varies a little from boot to boot."""
    if name not in _MEMORY_FACTS or not (was := _AMOUNT.fullmatch(old)) or not (now := _AMOUNT.fullmatch(new or "")):
        return False
    return was[2] == now[2] and math.isclose(float(was[1]), float(now[1]), rel_tol=_MEMORY_TOLERANCE)
