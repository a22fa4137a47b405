"""Changes from one environment to the next. asv names one after its versions, so an upgrade starts new series."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import REPORTED_SHARE
from kernelwatch.analysis.change_points import HALF_WINDOW
from kernelwatch.analysis.detect import detect_changes
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Floats, Ints, Rows, slices
from kernelwatch.analysis.tips import LONGEST_TIP
from kernelwatch.results.history import History


def previous_series(history: History) -> Ints:
    """For each series, the same one in the environment that its own replaced, or -1."""
    keys = history.series[["machine", "env", "name"]].to_numpy().tolist()
    numbers = {tuple(key): number for number, key in enumerate(keys)}
    replaced = _replaced_environments(history)
    previous = [numbers.get((machine, replaced.get((machine, env)), name), -1) for machine, env, name in keys]
    return np.array(previous, np.int64)


def previous_rows(previous: Ints, observations: Observations) -> Ints:
    """`previous_series` in terms of rows."""
    return pd.Index(observations.series).get_indexer(pd.Index(previous[observations.series])).astype(np.int64)


def first_predecessors(previous: Ints) -> Ints:
    """For each row, the start of its chain of predecessors, which may be the row itself."""
    first = np.where(previous < 0, np.arange(len(previous)), previous)
    while (first[first] != first).any():
        first = first[first]
    return first


def steps_between_envs(
    values: Floats, observations: Observations, segments: pd.DataFrame, previous: Ints
) -> pd.DataFrame:
    """The steps between a predecessor's last segment and a row's first, which neither shows alone.

    They are rows of `Detection.changes`, with the point `before`. `new_env` is false for one just before or after the
    switch. `both_ran` marks a commit that the old environment measured too, and found at the old level.
    """
    start, stop, level = (segments[name].to_numpy() for name in ("start", "stop", "level"))
    row, commit_index = np.flatnonzero(previous >= 0), observations.commit_index
    old = np.searchsorted(stop, observations.rows.stops[previous[row]])
    new = np.searchsorted(start, observations.rows.starts[row])
    old_stop = stop[old] - (commit_index[stop[old] - 1] >= commit_index[start[new]])
    differs = np.abs(level[new] - level[old]) >= REPORTED_SHARE * observations.threshold[row]
    row, old, new, old_stop = (one[differs & (old_stop > start[old])] for one in (row, old, new, old_stop))

    starts = np.column_stack([np.maximum(start[old], old_stop - HALF_WINDOW), start[new]])
    stops = np.column_stack([old_stop, np.minimum(stop[new], start[new] + HALF_WINDOW)])
    halves, index = slices(starts.ravel(), stops.ravel())
    joined = Rows((stops - starts).sum(axis=1))
    changes = detect_changes(values[index], joined, observations.threshold[row]).changes
    point, earliest, latest, delta = (changes[name].to_numpy() for name in ("point", "earliest", "latest", "delta"))
    pair = joined.row_of(point)
    join = halves.starts[1::2][pair]
    new_env = (earliest <= join) & (join <= latest)
    point = np.where(new_env, join, point)
    has_stayed = np.abs(values[stop[old] - 1] - level[old])[pair] < np.abs(delta) / 2
    changes = changes.assign(
        point=index[point], before=index[point - 1], points=(stop - start)[new][pair] + join - point
    )
    changes = changes.assign(new_env=new_env, both_ran=new_env & (old_stop < stop[old])[pair] & has_stayed)
    changes = changes[changes["is_step"] & (np.abs(point - join) <= LONGEST_TIP)].drop_duplicates("point")
    return changes.assign(earliest=changes["before"] + 1, latest=changes["point"])


def _replaced_environments(history: History) -> dict[tuple[str, str], str]:
    """By machine and environment, one that had stopped when it started: the latest, and then the most alike."""
    replaced = {}
    for machine, runs in history.runs.groupby("machine"):
        first, last = runs.groupby("env")["commit_index"].min(), runs.groupby("env")["commit_index"].max()
        last_runs = runs.drop_duplicates("env", keep="last").to_dict("records")
        for new in runs.drop_duplicates("env", keep="first").to_dict("records"):
            # At an upgrade, both may measure one commit.
            start = min(new["commit_index"], last[new["env"]] - 1)
            stopped = [
                old for old in last_runs if old["commit_index"] <= start and first[old["env"]] < new["commit_index"]
            ]
            if stopped:
                keys = [
                    (-old["commit_index"], len(old["toolchain"].items() ^ new["toolchain"].items())) for old in stopped
                ]
                best = stopped[keys.index(min(keys))]
                replaced[str(machine), new["env"]] = best["env"]
                last_runs.remove(best)
    return replaced
