"""The history, divided by machine and environment.

Each such pair numbers its own series and runs from 0. Chunks hold only those numbers, so a new result on one machine
leaves the chunks of the others unchanged.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Ints, Rows
from kernelwatch.results.history import History

STALE_AFTER = 3
"""Missed measurements in a row."""


@dataclass(frozen=True, eq=False)
class MachineEnv:
    machine: str
    env: str
    short_label: str
    """The least that tells it from the others."""
    folders: list[str]
    """The names of its results folders, which need not be the machine's."""
    series: Ints
    runs: Ints
    commit_indexes: Ints
    """Of each run."""
    toolchains: dict[int, dict[str, str]]
    """By run index: the toolchain of the first run, and of each run in which it changed."""

    @property
    def label(self) -> str:
        return f"{self.machine}/{self.env}"


class MachineEnvs:
    def __init__(self, history: History) -> None:
        groups: Any = history.series.groupby(["machine", "env"]).indices
        self._all = [
            _machine_env(history, machine, env, _short_label(machine, env, list(groups)), series)
            for (machine, env), series in groups.items()
        ]
        self._all.sort(key=lambda one: (-one.commit_indexes[-1], one.machine, one.env))
        self.of_series, self.series_index = np.zeros((2, len(history.series)), np.int32)
        self.run_index = np.zeros(len(history.runs), np.int32)
        for number, one in enumerate(self._all):
            self.of_series[one.series] = number
            self.series_index[one.series] = np.arange(len(one.series))
            self.run_index[one.runs] = np.arange(len(one.runs))
        self.points = Rows(np.bincount(history.points["series"].to_numpy()))
        """How the history's points divide into series."""

    def __iter__(self) -> Iterator[MachineEnv]:
        """The one with the newest commit first."""
        return iter(self._all)

    def health(self, one: MachineEnv) -> Literal["ok", "stale", "retired"]:
        """Retired if a later environment replaced it; stale if it is several of its usual gaps behind."""
        last, gaps = one.commit_indexes[-1], np.diff(pd.unique(one.commit_indexes))
        if any(other.machine == one.machine and other.commit_indexes[0] > last for other in self._all):
            return "retired"
        usual_gap = np.median(gaps) if len(gaps) else 1
        return "stale" if self._all[0].commit_indexes[-1] - last >= STALE_AFTER * usual_gap else "ok"


def _short_label(machine: str, env: str, pairs: list[tuple[str, str]]) -> str:
    """asv joins an environment's requirements with dashes. Those that the machine's others share are left out."""
    envs = [other_env for other, other_env in pairs if other == machine]
    if len(envs) == 1:
        return machine
    shared = set.intersection(*(set(other.split("-")) for other in envs))
    own = "-".join(part for part in env.split("-") if part not in shared) or env
    return own if len(envs) == len(pairs) else f"{machine} · {own}"


def _machine_env(history: History, machine: str, env: str, label: str, series: Ints) -> MachineEnv:
    runs = history.runs[(history.runs["machine"] == machine) & (history.runs["env"] == env)]
    facts = runs["toolchain"].tolist()
    toolchains = {index: now for index, now in enumerate(facts) if index == 0 or now != facts[index - 1]}
    folders = sorted({path.parent.name for path in runs["path"] if path})
    commit_indexes = runs["commit_index"].to_numpy()
    return MachineEnv(machine, env, label, folders, series, runs.index.to_numpy(), commit_indexes, toolchains)
