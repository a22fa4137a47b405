"""The analysis of a history, from its results to changes, events and segments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelwatch.analysis.controls import Controls
from kernelwatch.analysis.detect import REPORTED_SHARE, detect_changes, sudden_jumps
from kernelwatch.analysis.env_switches import first_predecessors, predecessors, steps_between_envs
from kernelwatch.analysis.events import align_steps, describe_events, group_events
from kernelwatch.analysis.log_scale import from_log_scale, to_log_scale
from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.observations import Observations, gather_observations
from kernelwatch.analysis.ragged import Floats
from kernelwatch.analysis.sources import find_sources
from kernelwatch.analysis.states import with_states
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History
from kernelwatch.settings import Settings


@dataclass(frozen=True, eq=False)
class Findings:
    """Every table is indexed from 0. Series and commits are given by their index in the history's tables."""

    changes: pd.DataFrame
    """A row for each change, by `series` and then by commit. docs/reference/history.md has the exported columns.

    - `commit_index`: the first commit on the new level. `before`: the last one on the old level.
    - `points`: how many results the new level has.
    - `cost`: `ratio`, or its inverse where that makes above 1 worse. It is NaN for a change to, from or across zero.
    - `event`: its row in `events`.
    """
    events: pd.DataFrame
    """A row for the `count` changes of one `kind`, `direction` and `source` at one commit, the most urgent first.

    `before`, `commit_index`, `earliest` and `latest` are as in `changes`. `worst` is the row in `changes` of the
    largest change in the most urgent state. The event has its `state` and `reason`.
    """
    segments: pd.DataFrame
    """A row for each segment of a `series`, from the commit `first` to `last`. Not every change point is a change.

    `level` is its median, and the noise band from `low` to `high` holds 90% of its results.
    """
    observations: Observations
    metadata: Metadata

    def events_of(self, changes: pd.DataFrame) -> pd.DataFrame:
        """The events of some rows of `changes`, under their own index, as if they had no other members."""
        return describe_events(changes, changes["event"].to_numpy())


def find_changes(
    history: History,
    settings: Settings | None = None,
    accepted: Sequence[Acceptance] = (),
    warn: Callable[[str], None] = lambda message: None,
    shared_commits: bool = True,
) -> Findings:
    """`warn` is told of broken details files. `shared_commits` is false if each series counts its own positions."""
    settings = settings or Settings()
    observations = gather_observations(history, settings)
    metadata = Metadata(history, observations, warn)
    values, linear_widths = to_log_scale(observations.value, observations.rows)

    # A jump needs no further results to back it if the benchmark or its kernels changed with it.
    jumps = sudden_jumps(values, observations.rows, observations.threshold)
    known = jumps[observations.new_version(jumps - 1, jumps) | metadata.new_kernels(jumps)]
    detected, suspects, segments = detect_changes(values, observations.rows, observations.threshold, known)
    detected = _with_rows(detected, observations)
    if shared_commits:
        aligned = align_steps(detected, suspects, observations, metadata)
        detected = detected.assign(point=aligned, points=(detected["points"] + detected["point"] - aligned).clip(1))
    detected["before"] = detected["point"].where(detected["is_step"], detected["earliest"]) - 1

    previous = predecessors(history, observations)
    between_envs = _with_rows(steps_between_envs(values, observations, segments, previous, linear_widths), observations)
    detected = pd.concat([detected.assign(new_env=False), between_envs.assign(new_env=True)])
    detected = detected.sort_values("point", kind="stable", ignore_index=True)

    changes = _in_history_terms(detected, observations, linear_widths, shared_commits)
    controls = Controls(history, observations, values, segments["start"].to_numpy(), settings.controls)
    changes = changes.join(find_sources(detected, values, observations, metadata, controls))
    tolerance = np.maximum(REPORTED_SHARE * observations.threshold[detected["row"]], detected["margin"].to_numpy())
    changes = with_states(changes, tolerance, first_predecessors(previous)[detected["row"]], history, accepted)
    events, changes["event"] = group_events(changes)
    return Findings(changes, events, _segments(segments, observations, linear_widths), observations, metadata)


def _with_rows(detected: pd.DataFrame, observations: Observations) -> pd.DataFrame:
    row = observations.rows.row_of(detected["point"].to_numpy())
    return detected.assign(row=row, log_cost=detected["delta"] * observations.worse_sign[row])


def _in_history_terms(
    detected: pd.DataFrame, observations: Observations, linear_widths: Floats, shared_commits: bool
) -> pd.DataFrame:
    """From points and logarithms to commits and the series' own units."""
    change = {str(name): column.to_numpy() for name, column in detected.items()}
    row, commit_index = change["row"], observations.commit_index
    level = change["old"] + change["delta"]
    levels = np.array([change["old"], level, level - change["margin"], level + change["margin"]])
    old, new, *bounds = from_log_scale(levels, linear_widths[row])
    with np.errstate(all="ignore"):
        ratio, *bounds = np.where(np.isfinite(np.log(new / old)), np.array([new, *bounds]) / old, np.nan)
    # The commits that this series skipped just before its earliest suspect are suspects too.
    earliest = commit_index[change["earliest"] - 1] + 1 if shared_commits else commit_index[change["earliest"]]
    columns = {
        "series": observations.series[row],
        "kind": np.where(change["is_step"], "step", "drift"),
        "position": change["point"] - observations.rows.starts[row],
        "points": change["points"],
        "commit_index": commit_index[change["point"]],
        "before": commit_index[change["before"]],
        "earliest": earliest,
        "latest": commit_index[change["latest"]],
        "old": old,
        "new": new,
        "ratio": ratio,
        "low": np.minimum(*bounds),
        "high": np.maximum(*bounds),
        "cost": np.exp(np.abs(np.log(ratio)) * np.sign(change["log_cost"])),
        "direction": np.where(change["log_cost"] > 0, "slower", "faster"),
    }
    return pd.DataFrame(columns)


def _segments(segments: pd.DataFrame, observations: Observations, linear_widths: Floats) -> pd.DataFrame:
    first, last = segments["start"].to_numpy(), segments["stop"].to_numpy() - 1
    row, commit_index = observations.rows.row_of(first), observations.commit_index
    table = pd.DataFrame({"series": observations.series[row], "first": commit_index[first], "last": commit_index[last]})
    for name in "level", "low", "high":
        table[name] = from_log_scale(segments[name].to_numpy(), linear_widths[row])
    return table
