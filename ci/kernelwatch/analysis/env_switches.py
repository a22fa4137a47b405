"""Changes from one environment to the next. asv names one after its versions, so an upgrade starts new series."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import REPORTED_SHARE
from kernelwatch.analysis.change_points import HALF_WINDOW
from kernelwatch.analysis.detect import detect_changes
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Floats, Ints, Rows, slices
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
    values: Floats, observations: Observations, segments: pd.DataFrame, previous: Ints, linear_widths: Floats
) -> pd.DataFrame:
    """The steps from a predecessor's last segment to a row's first: `Detection.changes`, with the point `before`."""
    start, stop, level = (segments[name].to_numpy() for name in ("start", "stop", "level"))
    # Series that reach zero each have a scale of their own, so they cannot be compared.
    row = np.flatnonzero((previous >= 0) & (linear_widths == 0) & (linear_widths[previous] == 0))
    old = np.searchsorted(stop, observations.rows.stops[previous[row]])
    new = np.searchsorted(start, observations.rows.starts[row])
    differs = np.abs(level[new] - level[old]) >= REPORTED_SHARE * observations.threshold[row]
    row, old, new = row[differs], old[differs], new[differs]

    # Join each pair of segments into one series, and keep the steps that may lie at the join.
    starts = np.column_stack([np.maximum(start[old], stop[old] - HALF_WINDOW), start[new]])
    stops = np.column_stack([stop[old], np.minimum(stop[new], start[new] + HALF_WINDOW)])
    halves, index = slices(starts.ravel(), stops.ravel())
    joined = Rows((stops - starts).sum(axis=1))
    changes = detect_changes(values[index], joined, observations.threshold[row]).changes
    pair = joined.row_of(changes["point"].to_numpy())
    join = halves.starts[1::2][pair]
    at_join = changes["is_step"] & (changes["earliest"] <= join) & (join <= changes["latest"])
    changes = changes.assign(point=start[new][pair], before=stop[old][pair] - 1, points=(stop - start)[new][pair])
    changes = changes[at_join].drop_duplicates("point")
    return changes.assign(earliest=changes["before"] + 1, latest=changes["point"])


def _replaced_environments(history: History) -> dict[tuple[str, str], str]:
    """By machine and environment, one that had stopped before it started: the latest, and then the most alike."""
    replaced = {}
    for machine, runs in history.runs.groupby("machine"):
        last_runs = runs.drop_duplicates("env", keep="last").to_dict("records")
        for new in runs.drop_duplicates("env", keep="first").to_dict("records"):
            stopped = [old for old in last_runs if old["commit_index"] < new["commit_index"]]
            if stopped:
                keys = [
                    (-old["commit_index"], len(old["toolchain"].items() ^ new["toolchain"].items())) for old in stopped
                ]
                best = stopped[keys.index(min(keys))]
                replaced[str(machine), new["env"]] = best["env"]
                last_runs.remove(best)
    return replaced
