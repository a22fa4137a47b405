"""Series that move together: they sharpen each other's commit, and are told as one event."""

from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Ints, Rows
from kernelwatch.analysis.records import Records
from kernelwatch.analysis.tracks import Tracks

STATES = ("open", "accepted", "recovered", "retired", "redefined", "improved")
"""The most pressing first."""
SOURCES = ("code", "toolchain", "driver", "machine", "benchmark")
_RECORDED = 20.0
"""How much likelier a step is where a version, a fact or the generated code is known to change."""


def align_steps(moves: pd.DataFrame, suspects: pd.DataFrame, tracks: Tracks, records: Records) -> Ints:
    """Each move's cut, now judged also by where other series moved the same way, and by what is on record."""
    cuts: Ints = moves["cut"].to_numpy().copy()
    is_step = (moves["kind"] == "step").to_numpy()
    if not is_step.any():
        return cuts
    steps = Rows.of_equal(suspects["move"].to_numpy())
    point, chance = suspects["point"].to_numpy(), suspects["chance"].to_numpy()
    ballot = 2 * tracks.place[point] + steps.spread(moves["cost"].to_numpy()[is_step] > 0)
    others = np.bincount(ballot, chance)[ballot] - chance
    # Unrelated steps meet by chance, and the more of them there are, the less a meeting says.
    prior = others + max(len(steps) / (tracks.place.max() + 1), 0.1)
    doubtful = steps.spread(steps.sizes > 1)
    recorded = records.new_version(point - 1, point) | records.new_setup(point - 1, point)
    recorded[doubtful] |= records.new_code(point[doubtful])
    weight = chance * prior * np.where(recorded, _RECORDED, 1)
    cuts[is_step] = point[steps.first(steps.cumsum(steps.shares(weight)) >= 0.5)]
    return cuts


def group_events(changes: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """The events, most pressing first, and the event of each change."""
    label = np.zeros(len(changes), np.int64)
    spans = changes[["before", "place"]].to_numpy()
    for members in changes.groupby(["kind", "direction", "source"]).indices.values():
        label[members] = label.max() + 1 + _cluster(spans[members])
    events = describe_events(changes, label)
    return events.reset_index(drop=True), events.index.get_indexer(pd.Index(label)).astype(np.int64)


def describe_events(changes: pd.DataFrame, label: Ints) -> pd.DataFrame:
    """A row for each label, most pressing first."""
    ranked = changes.assign(
        label=label,
        worst=changes.index,
        urgency=changes["state"].map(STATES.index),
        size=np.abs(np.log(changes["cost"])).fillna(np.inf),
        log=np.log(changes["cost"]),
    ).sort_values(["urgency", "size"], ascending=[True, False], kind="stable")
    groups = ranked.groupby("label")
    events = groups[["kind", "direction", "source", "reason", "state", "worst", "urgency"]].first()
    # A step lies where all its series allow it. A drift lasts as long as any of them drifts.
    narrow = events["kind"] == "step"
    events["before"] = groups["before"].max().where(narrow, groups["before"].min())
    events["place"] = groups["place"].min().where(narrow, groups["place"].max())
    events["earliest"] = groups["earliest"].max().where(narrow, groups["earliest"].min())
    events["latest"] = groups["latest"].min().where(narrow, groups["latest"].max())
    events = events.assign(count=groups.size(), ratio=np.exp(groups["log"].mean()))
    events["blame"] = events["source"].map(SOURCES.index)
    # A drift that goes on is always the newest, and would crowd out the steps.
    events = events.sort_values(["urgency", "blame", "kind", "place"], ascending=[True, True, False, False])
    columns = "before place earliest latest kind direction source reason state count ratio worst"
    return events[columns.split()]


def suspect_span(event: Any) -> tuple[int, int]:
    """The places to gate. Every suspect is taken in, so that a slowdown is not cleared for a mistaken commit."""
    return min(event["before"], event["earliest"] - 1), event["latest"]


def _cluster(spans: Ints) -> Ints:
    """Machines measure different commits and series have gaps, so a wide span joins a narrower one that it covers."""
    distinct, member, counts = np.unique(spans, axis=0, return_inverse=True, return_counts=True)
    middles = (distinct.sum(axis=1) + 1) // 2
    founders, joined = np.zeros(len(distinct), np.int64), np.arange(len(distinct))
    for at in np.lexsort((-counts, distinct[:, 1] - distinct[:, 0])):
        pull = founders * ((middles > distinct[at, 0]) & (middles <= distinct[at, 1]))
        if pull.any():
            joined[at] = pull.argmax()
        else:
            founders[at] = counts[at]
    return joined[member.ravel()]
