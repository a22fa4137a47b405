"""From a history to its changes, events and levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelwatch.analysis.controls import Controls
from kernelwatch.analysis.events import align_steps, describe_events, group_events
from kernelwatch.analysis.handovers import find_handovers, lineages, predecessors
from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.analysis.records import Records
from kernelwatch.analysis.shifts import LEAST, find_shifts, from_scale, sudden_jumps, to_scale
from kernelwatch.analysis.sources import find_sources
from kernelwatch.analysis.states import with_states
from kernelwatch.analysis.tracks import Tracks, gather_tracks
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History
from kernelwatch.results.side_files import SideFiles
from kernelwatch.settings import Settings


@dataclass(frozen=True, eq=False)
class Findings:
    """Every table has a plain index from 0. A `series` is a row of the history's, and a *place* one of its commits."""

    changes: pd.DataFrame
    """A row for each move of one series, by `series` and then by `place`.

    - `kind`: `step`, or `drift` for a slope or a run of small steps.
    - `place`: the first result on the new level, whose index among the series' results is `position`. `points` counts
      the results on that level. `before`: the last result on the old level. A drift lasts from one to the other.
    - `earliest`, `latest`: the first and last commit that may be to blame, at 99%, measured in this series or not.
    - `old`, `new`: the levels, in the series' unit. `ratio`: new over old, between `low` and `high` at 99%. `cost`: the
      ratio turned so that above 1 is worse. All four are NaN for a change to, from or across zero.
    - `direction`: `slower` (worse, also where higher is better) or `faster`.
    - `source`: `code`, `toolchain`, `driver`, `machine` or `benchmark` (its version). `reason`: the evidence in words,
      or empty if there is none but that nothing else changed.
    - `state`: `open`; `accepted`, with an `accepted_reason`; `recovered`; `retired` if the benchmark left the suite;
      `redefined` if the source is `benchmark`; `improved` for any other that is `faster`.
    - `event`: its row in `events`.
    """
    events: pd.DataFrame
    """A row for the changes of one `kind`, `direction` and `source` at one commit. Open ones in the code come first,
    steps before drift and the newest at the top.

    `before`, `place`, `earliest` and `latest` are as in `changes`. `count` is the number of changes, and `ratio` the
    geometric mean of their costs, so above 1 is worse. `worst` is the row in `changes` of the largest of those in the
    most pressing state; `state` and `reason` are its.
    """
    levels: pd.DataFrame
    """A row for each steady stretch of a `series`, from the place `start` to the place `stop`, both included.

    `level` is its median, and the noise band from `low` to `high` holds 90% of its results. Levels also part at moves
    too small for `changes`.
    """
    tracks: Tracks
    side_files: SideFiles
    """With `tracks`, what they were found in."""

    def events_of(self, changes: pd.DataFrame) -> pd.DataFrame:
        """The events of some rows of `changes`, under their own index, as if they had no other members."""
        return describe_events(changes, changes["event"].to_numpy())


def find_changes(
    history: History,
    settings: Settings | None = None,
    accepted: Sequence[Acceptance] = (),
    warn: Callable[[str], None] = lambda message: None,
    related: bool = True,
) -> Findings:
    """`warn` hears of broken side files. `related` says that a place is the same commit in every series."""
    settings = settings or Settings()
    tracks, side_files = gather_tracks(history, settings), SideFiles(history, warn)
    records = Records(history, tracks, side_files)
    scaled, knees = to_scale(tracks.value, tracks.rows)
    shifts = find_shifts(scaled, tracks.rows, tracks.slowdown, _pinned(scaled, tracks, records))

    moves = _with_rows(shifts.moves, tracks)
    if related:
        aligned = align_steps(moves, shifts.suspects, tracks, records)
        moves = moves.assign(cut=aligned, points=(moves["points"] + moves["cut"] - aligned).clip(lower=1))
    moves["before"] = moves["cut"].where(moves["kind"] == "step", moves["earliest"]) - 1
    previous = predecessors(history, tracks)
    handovers = _with_rows(find_handovers(scaled, knees, tracks, shifts.levels, previous), tracks)
    moves = pd.concat([moves.assign(handover=False), handovers.assign(handover=True)])
    moves = moves.sort_values("cut", kind="stable", ignore_index=True)

    changes = _changes(moves, tracks, knees, related)
    controls = Controls(history, tracks, scaled, shifts.levels["start"].to_numpy(), settings.controls)
    changes = changes.join(find_sources(moves, scaled, tracks, records, controls))
    slack = np.maximum(LEAST * tracks.slowdown[moves["row"]], moves["margin"].to_numpy())
    changes = with_states(changes, slack, lineages(previous)[moves["row"]], history, accepted)
    events, changes["event"] = group_events(changes)
    return Findings(changes, events, _levels(shifts.levels, tracks, knees), tracks, side_files)


def _with_rows(moves: pd.DataFrame, tracks: Tracks) -> pd.DataFrame:
    row = tracks.rows.row_of(moves["cut"].to_numpy())
    return moves.assign(row=row, cost=moves["shift"] * tracks.worse[row])


def _pinned(scaled: Floats, tracks: Tracks, records: Records) -> Ints:
    """A jump needs no further results to stand on if the benchmark or the generated code changed with it."""
    jumps = sudden_jumps(scaled, tracks.rows, tracks.slowdown)
    return jumps[records.new_version(jumps - 1, jumps) | records.new_code(jumps)]


def _changes(moves: pd.DataFrame, tracks: Tracks, knees: Floats, related: bool) -> pd.DataFrame:
    move = {str(name): column.to_numpy() for name, column in moves.items()}
    row = move["row"]
    old = from_scale(move["old"], knees[row])
    new, *ends = (from_scale(move["old"] + move["shift"] + side * move["margin"], knees[row]) for side in (0, -1, 1))
    with np.errstate(all="ignore"):
        comparable = np.isfinite(np.log(new / old))
        ratio, *bounds = (np.where(comparable, value / old, np.nan) for value in (new, *ends))
    columns = {
        "series": tracks.ids[row],
        "kind": move["kind"],
        "position": move["cut"] - tracks.rows.starts[row],
        "points": move["points"],
        "place": tracks.place[move["cut"]],
        "before": tracks.place[move["before"]],
        "earliest": tracks.place[move["earliest"] - 1] + 1 if related else tracks.place[move["earliest"]],
        "latest": tracks.place[move["latest"]],
        "old": old,
        "new": new,
        "ratio": ratio,
        "low": np.minimum(*bounds),
        "high": np.maximum(*bounds),
        "cost": np.exp(np.abs(np.log(ratio)) * np.sign(move["cost"])),
        "direction": np.where(move["cost"] > 0, "slower", "faster"),
    }
    return pd.DataFrame(columns)


def _levels(levels: pd.DataFrame, tracks: Tracks, knees: Floats) -> pd.DataFrame:
    start, stop = levels["start"].to_numpy(), levels["stop"].to_numpy()
    row = tracks.rows.row_of(start)
    band = {name: from_scale(levels[name].to_numpy(), knees[row]) for name in ("level", "low", "high")}
    return pd.DataFrame(
        {"series": tracks.ids[row], "start": tracks.place[start], "stop": tracks.place[stop - 1]} | band
    )
