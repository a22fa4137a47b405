"""The series that are no longer measured, whose changes say nothing of today."""

import numpy as np

from kernelwatch.analysis.env_switches import first_predecessors
from kernelwatch.analysis.ragged import Flags, Ints
from kernelwatch.results.history import History

_FEWEST_COMMITS, _USUAL_GAPS = 20, 10
"""A machine that is down for a while must not close its regressions."""


def retired_series(history: History, previous: Ints) -> Flags:
    """Those that have left the suite, and those whose machine or environment stopped long ago with no successor."""
    has_stopped = {}
    for key, runs in history.runs.groupby(["machine", "env"]):
        commits = runs["commit_index"].unique()
        usual_gap = np.median(np.diff(commits)) if len(commits) > 1 else np.inf
        has_stopped[key] = len(history.commits) - 1 - commits[-1] >= max(_FEWEST_COMMITS, _USUAL_GAPS * usual_gap)
    goes_on = np.array([not has_stopped[tuple(key)] for key in history.series[["machine", "env"]].to_numpy()], bool)
    chain = first_predecessors(previous)
    is_retired: Flags = ~history.series["current"].to_numpy(bool) | ~np.isin(chain, chain[goes_on])
    return is_retired
