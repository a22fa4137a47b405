"""Benchmarks that worked and then began to fail."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.ragged import Flags, Ints, Rows
from kernelwatch.analysis.sources import describe_facts, source_of_failure
from kernelwatch.results.accepted import KnownBroken
from kernelwatch.results.history import History
from kernelwatch.results.places import Places
from kernelwatch.results.verdict import in_environment

_SHORTEST_PAST_SPELL = 3
"""Fewer failures, once they are over, were more likely the machine's."""


def find_failures(
    history: History, previous: Ints, is_retired: Flags, metadata: Metadata, broken: Sequence[KnownBroken]
) -> pd.DataFrame:
    """Rows of `Findings.changes`: the spells of failure that go on, and the longer ones of the past."""
    spells = _spells(history, previous)
    is_retired = is_retired[spells["series"]] | np.isin(spells["series"], _outlived(history, previous))
    accepted_reasons = _accepted_reasons(spells.join(history.series[["name", "env"]], on="series"), history, broken)
    has_ended = spells["recovered_at"] >= 0
    state = np.select([has_ended, is_retired, accepted_reasons != ""], ["recovered", "retired", "accepted"], "failing")
    facts = [metadata.changed_facts(old, new) for old, new in spells[["old_run", "run"]].to_numpy()]
    reasons = [
        "; ".join(filter(None, [describe_facts(own), end >= 0 and f"works again at {history.name_of(end)}"]))
        for own, end in zip(facts, spells["recovered_at"], strict=True)
    ]
    return spells.drop(columns=["old_run", "run"]).assign(
        kind="failure",
        direction="slower",
        earliest=spells["before"] + 1,
        latest=spells["commit_index"],
        source=list(map(source_of_failure, facts)),
        reason=reasons,
        state=state,
        accepted_reason=np.where(state == "accepted", accepted_reasons, ""),
    )


def _outlived(history: History, previous: Ints) -> Ints:
    """The series that a later environment has taken over, other than with nothing but failures."""
    points = history.points
    has_worked = np.bincount(points["series"][points["status"] == "ok"], minlength=len(previous)) > 0
    outlived, earlier = np.empty(0, np.int64), previous[has_worked]
    while len(earlier := earlier[earlier >= 0]):
        outlived, earlier = np.r_[outlived, earlier], previous[earlier]
    return outlived


def _accepted_reasons(spells: pd.DataFrame, history: History, broken: Sequence[KnownBroken]) -> NDArray[np.object_]:
    """An entry covers the spell that it was written for, and no later one."""
    reasons, places = np.full(len(spells), "", object), Places(history)
    names, start, end = (spells[column].to_numpy() for column in ("name", "before", "commit_index"))
    full_names = np.array(list(map(in_environment, names, spells["env"])), object)
    for one in broken:
        landed = places.first_with(one.landed) if one.landed else None
        if not one.after:
            covers = end <= (len(history.commits) if landed is None else landed)
        else:
            # The first commit that fails is the one after `after`, or the one that brought the entry.
            after = places.last_in(one.after)
            firsts = [place for place in (None if after is None else after + 1, landed) if place is not None]
            covers = np.any([(start < place) & (place <= end) for place in firsts], axis=0)
        reasons[covers & ((names == one.benchmark) | (full_names == one.benchmark))] = one.reason
    return reasons


def _spells(history: History, previous: Ints) -> pd.DataFrame:
    """Each run of failures that follows a value, of its own series or of the one in the environment before."""
    points = history.points
    failing = np.unique(points["series"][points["status"].isin(["failed", "invalid"])])
    wanted = np.isin(points["series"], np.r_[failing, previous[failing]]) & (points["status"] != "skipped")
    tries = points.loc[wanted, ["series", "run", "value"]]
    tries = tries.assign(commit_index=history.runs["commit_index"].to_numpy()[tries["run"]])
    tries = tries.drop_duplicates(["series", "commit_index"], keep="last")
    series, run, value, commit_index = (tries[name].to_numpy() for name in ("series", "run", "value", "commit_index"))
    works = np.isfinite(value)

    spells = Rows.of_equal(2 * series.astype(np.int64) + works)
    first, stop = spells.starts[~works[spells.starts]], spells.stops[~works[spells.starts]]
    own_start, own_stop = (np.searchsorted(series, series[first], side) for side in ("left", "right"))
    # The environment before may have measured the same commit, and later ones.
    earlier, count = np.where(first > own_start, series[first], previous[series[first]]), np.int64(len(history.commits))
    keys = series.astype(np.int64) * count + commit_index
    last_before = np.searchsorted(keys, earlier.astype(np.int64) * count + commit_index[first]) - 1
    is_related = (last_before >= 0) & (series[last_before] == earlier)
    has_ended = stop < own_stop
    values_before = np.cumsum(works) - works
    table = {
        "series": series[first],
        "position": values_before[first] - values_before[own_start],
        "points": stop - first,
        "commit_index": commit_index[first],
        "before": commit_index[last_before],
        "old": value[last_before],
        "recovered_at": np.where(has_ended, commit_index.take(stop, mode="clip") if len(stop) else stop, -1),
        "old_run": run[last_before],
        "run": run[first],
    }
    is_reported: Flags = is_related & works[last_before] & (~has_ended | (stop - first >= _SHORTEST_PAST_SPELL))
    return pd.DataFrame(table)[is_reported].reset_index(drop=True)
