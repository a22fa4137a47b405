"""asv names an environment after its versions, so an upgrade often ends one series and starts another."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Floats, Ints, Rows, windows
from kernelwatch.analysis.shifts import LEAST, find_shifts
from kernelwatch.analysis.steps import REACH
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History


def predecessors(history: History, tracks: Tracks) -> Ints:
    """For each row of `tracks`, the one that it took over from, or -1."""
    keys = list(zip(*(history.series[name].to_numpy()[tracks.ids] for name in ("machine", "env", "name")), strict=True))
    rows, replaced = {key: row for row, key in enumerate(keys)}, _replaced_environments(history)
    return np.array([rows.get((box, replaced.get((box, env)), name), -1) for box, env, name in keys], np.int64)


def lineages(previous: Ints) -> Ints:
    """For each row, the first of its line."""
    first = np.where(previous < 0, np.arange(len(previous)), previous)
    while (first[first] != first).any():
        first = first[first]
    return first


def find_handovers(values: Floats, knees: Floats, tracks: Tracks, levels: pd.DataFrame, previous: Ints) -> pd.DataFrame:
    """The steps from a series' last level to its successor's first, as `Shifts.moves` with the point `before`."""
    start, stop, level = (levels[name].to_numpy() for name in ("start", "stop", "level"))
    # Series that reach zero each have a scale of their own.
    row = np.flatnonzero((previous >= 0) & (knees == 0) & (knees[previous] == 0))
    old, new = np.searchsorted(stop, tracks.rows.stops[previous[row]]), np.searchsorted(start, tracks.rows.starts[row])
    apart = np.abs(level[new] - level[old]) >= LEAST * tracks.slowdown[row]
    row, old, new = row[apart], old[apart], new[apart]

    starts = np.column_stack([np.maximum(start[old], stop[old] - REACH), start[new]]).ravel()
    sides, index = windows(starts, np.column_stack([stop[old], np.minimum(stop[new], start[new] + REACH)]).ravel())
    joined, seams = Rows(sides.sizes[::2] + sides.sizes[1::2]), sides.starts[1::2]
    moves = find_shifts(values[index], joined, tracks.slowdown[row], np.empty(0, np.int64)).moves
    pair = joined.row_of(moves["cut"].to_numpy())
    at_seam = (moves["kind"] == "step") & (moves["earliest"] <= seams[pair]) & (seams[pair] <= moves["latest"])
    moves = moves.assign(cut=start[new][pair], before=stop[old][pair] - 1, points=(stop - start)[new][pair])
    moves = moves[at_seam].drop_duplicates("cut")
    return moves.assign(earliest=moves["before"] + 1, latest=moves["cut"])


def _replaced_environments(history: History) -> dict[tuple[str, str], str]:
    """By machine and environment, one that had stopped before it started: the latest, and then the most alike."""
    replaced = {}
    for machine, runs in history.runs.groupby("machine"):
        firsts, lasts = (runs.drop_duplicates("env", keep=end).to_dict("records") for end in ("first", "last"))
        for new in firsts:
            ranked = [
                (-old["place"], len(old["toolchain"].items() ^ new["toolchain"].items()), at)
                for at, old in enumerate(lasts)
                if old["place"] < new["place"]
            ]
            if ranked:
                replaced[str(machine), new["env"]] = lasts.pop(min(ranked)[2])["env"]
    return replaced
