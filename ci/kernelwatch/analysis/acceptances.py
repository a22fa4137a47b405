"""Which of a history's slowdowns the accepted changes cover."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis.ragged import Floats
from kernelwatch.results.accepted import Acceptance, place_acceptances
from kernelwatch.results.history import History


def accepted_reasons(
    changes: pd.DataFrame, costs: Floats, history: History, accepted: Sequence[Acceptance]
) -> NDArray[np.object_]:
    """In each series, an acceptance covers the slowdowns nearest to its commits, until they add up to its limit."""
    reasons = np.full(len(changes), "", object)
    series, before, after, earliest, latest = (
        changes[name].to_numpy() for name in ("series", "before", "commit_index", "earliest", "latest")
    )
    by_name = changes.groupby(history.series["name"].to_numpy()[series]).indices
    for acceptance, first, last in place_acceptances(accepted, history):
        near = np.asarray(by_name.get(acceptance.benchmark, []), np.int64)
        near = near[(costs[near] > 0) & (latest[near] >= first) & (earliest[near] <= last) & (reasons[near] == "")]
        distance = np.maximum(before[near] + 1 - last, 0) + np.maximum(first - after[near], 0)
        total: dict[int, float] = {}
        for at in near[np.lexsort((-after[near], distance))]:
            total[series[at]] = total.get(series[at], 0) + costs[at]
            if total[series[at]] <= math.log1p(acceptance.up_to):
                reasons[at] = acceptance.reason
    return reasons
