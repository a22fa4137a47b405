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

_MOST_SHARED = 3


def previous_series(history: History) -> Ints:
    """For each series, the same one in the environment that its own replaced, or -1."""
    keys = history.series[["machine", "env", "name"]].to_numpy().tolist()
    numbers = {tuple(key): number for number, key in enumerate(keys)}
    replaced = _replaced_environments(history)
    previous = [numbers.get((machine, replaced.get((machine, env)), name), -1) for machine, env, name in keys]
    return np.array(previous, np.int64)


def previous_rows(previous: Ints, observations: Observations) -> Ints:
    """`previous_series` in terms of rows. An environment in which a series has no values is passed over."""
    earlier = previous[observations.series]
    while (is_empty := (earlier >= 0) & ~np.isin(earlier, observations.series)).any():
        earlier[is_empty] = previous[earlier[is_empty]]
    row = pd.Index(observations.series).get_indexer(pd.Index(earlier))
    # Where environments overlap, the old one may have no value from before the new one's first.
    start = observations.commit_index[observations.rows.starts]
    return np.where((row >= 0) & (start[row] < start), row, -1).astype(np.int64)


def first_predecessors(previous: Ints) -> Ints:
    """For each row, the start of its chain of predecessors, which may be the row itself."""
    first = np.where(previous < 0, np.arange(len(previous)), previous)
    while (first[first] != first).any():
        first = first[first]
    return first


def steps_between_envs(
    values: Floats, observations: Observations, segments: pd.DataFrame, previous: Ints, seen: Ints
) -> pd.DataFrame:
    """The steps at or near the start of a row that show only when it is joined to its predecessors and successors.

    They are rows of `Detection.changes`, with the point `before`. `new_env` marks those right at a switch, and
    `both_ran` those at a commit that the old environment measured too, and found at the old level. `seen` are the
    points of the changes that the rows show alone.
    """
    rows, is_short = observations.rows, observations.too_few
    start, stop, level = (segments[name].to_numpy() for name in ("start", "stop", "level"))
    old, new = np.searchsorted(stop, rows.stops[previous]), np.searchsorted(start, rows.starts)
    differs = np.abs(level[new] - level[old]) >= REPORTED_SHARE * observations.threshold
    row = np.flatnonzero((previous >= 0) & (differs | is_short | is_short[previous]))

    chains, chained = _chained_points(observations, previous, row)
    order = np.argsort(chained)
    join = order[np.searchsorted(chained, rows.starts[row], sorter=order)]
    chain = chains.row_of(join)
    first = np.maximum(join - HALF_WINDOW, chains.starts[chain])
    windows, index = slices(first, np.minimum(join + HALF_WINDOW, chains.stops[chain]))
    changes = detect_changes(values[chained[index]], windows, observations.threshold[row]).changes

    window = windows.row_of(changes["point"].to_numpy())
    at, earliest, latest = (index[changes[name]] for name in ("point", "earliest", "latest"))
    seen_before = np.r_[0, np.cumsum(np.isin(chained, seen))]
    is_seen = seen_before[latest + 1] > seen_before[earliest]
    at = np.where((earliest <= join[window]) & (join[window] <= latest), join[window], at)
    point, before = chained[at], chained[at - 1]
    new_env, last_old = rows.row_of(point) != rows.row_of(before), rows.stops[rows.row_of(before)] - 1
    has_stayed = np.abs(values[last_old] - changes["old"]) < changes["delta"].abs() / 2
    changes = changes.assign(
        point=point, before=before, new_env=new_env, both_ran=new_env & (last_old > before) & has_stayed
    )
    is_near = (np.abs(at - join[window]) <= LONGEST_TIP) | is_short[rows.row_of(point)]
    changes = changes[changes["is_step"] & is_near & ~is_seen].drop_duplicates("point")
    steps: pd.DataFrame = changes.assign(earliest=changes["before"] + 1, latest=changes["point"])
    return steps


def _chained_points(observations: Observations, previous: Ints, wanted: Ints) -> tuple[Rows, Ints]:
    """The points of the chains of the `wanted` rows, in order. Of two rows with one commit, the later counts."""
    rows, commit_index = observations.rows, observations.commit_index
    chain = first_predecessors(previous)
    members = np.flatnonzero(np.isin(chain, chain[wanted]))
    members = members[np.lexsort((commit_index[rows.starts[members]], chain[members]))]
    next_start = np.full(len(rows), np.inf)
    next_start[previous[previous >= 0]] = commit_index[rows.starts[previous >= 0]]
    parts, points = slices(rows.starts[members], rows.stops[members])
    is_kept = (commit_index[points] < parts.repeat(next_start[members])) | (parts.column == 0)
    return Rows.of_equal(parts.repeat(chain[members])[is_kept]), points[is_kept]


def _replaced_environments(history: History) -> dict[tuple[str, str], str]:
    """By machine and environment, one that had stopped when it started: the latest, and then the most alike."""
    replaced = {}
    for machine, runs in history.runs.groupby("machine"):
        first = runs.groupby("env")["commit_index"].min()
        last_runs = runs.drop_duplicates("env", keep="last").to_dict("records")
        for new in runs.drop_duplicates("env", keep="first").to_dict("records"):
            # At an upgrade, both may measure a few commits.
            own = runs["commit_index"][runs["env"] == new["env"]].unique()
            start = min(own[:_MOST_SHARED][-1], own[-1] - 1)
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
