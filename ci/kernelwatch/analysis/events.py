"""Series that change together: they help to locate each other's commit, and are reported as one event."""

from typing import Any, get_args

import numpy as np
import pandas as pd

from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Ints, Rows
from kernelwatch.analysis.sources import Source
from kernelwatch.analysis.states import STATES

_METADATA_ODDS = 20.0
"""How much likelier a step is where the benchmark's version, the toolchain or the kernels changed."""


def align_steps(detected: pd.DataFrame, suspects: pd.DataFrame, observations: Observations, metadata: Metadata) -> Ints:
    """Each change's point. A step moves to a suspect at which other series moved alike, or the metadata changed."""
    points: Ints = detected["point"].to_numpy().copy()
    is_step = detected["is_step"].to_numpy()
    if not is_step.any():
        return points
    steps = Rows.of_equal(suspects["step"].to_numpy())
    point, probability = suspects["point"].to_numpy(), suspects["probability"].to_numpy()
    is_slower = steps.repeat(detected["log_cost"].to_numpy()[is_step] > 0)
    commit_and_direction = 2 * observations.commit_index[point] + is_slower
    other_steps = np.bincount(commit_and_direction, probability)[commit_and_direction] - probability
    # Unrelated steps also coincide, so the more steps a commit has on average, the less a coincidence counts.
    steps_per_commit = len(steps) / (observations.commit_index.max() + 1)
    prior = other_steps + max(steps_per_commit, 0.1)
    new_metadata = observations.new_version(point - 1, point) | metadata.new_facts(point - 1, point)
    in_doubt = steps.repeat(steps.sizes > 1)
    new_metadata[in_doubt] |= metadata.new_kernels(point[in_doubt])
    posterior = steps.normalise(probability * prior * np.where(new_metadata, _METADATA_ODDS, 1))
    points[is_step] = point[steps.first(steps.cumsum(posterior) >= 0.5)]
    return points


def group_events(changes: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """The events, most urgent first, and the event of each change."""
    label = np.zeros(len(changes), np.int64)
    spans = changes[["before", "commit_index"]].to_numpy()
    for members in changes.groupby(["kind", "direction", "source"]).indices.values():
        label[members] = label.max() + 1 + _cluster(spans[members])
    events = describe_events(changes, label)
    return events.reset_index(drop=True), events.index.get_indexer(pd.Index(label)).astype(np.int64)


def describe_events(changes: pd.DataFrame, label: Ints) -> pd.DataFrame:
    """A row for each label, most urgent first."""
    size = np.abs(np.log(changes["cost"])).fillna(np.inf)
    ranked = changes.assign(label=label, worst=changes.index, state_order=changes["state"].map(STATES.index), size=size)
    groups = ranked.sort_values(["state_order", "size"], ascending=[True, False], kind="stable").groupby("label")
    events = groups[["kind", "direction", "source", "reason", "state", "worst", "state_order"]].first()
    events["count"] = groups.size()
    # A step lies where all its series allow it. A drift lasts as long as any of them drifts.
    is_step = events["kind"] == "step"
    for start, end in ("before", "commit_index"), ("earliest", "latest"):
        events[start] = groups[start].max().where(is_step, groups[start].min())
        events[end] = groups[end].min().where(is_step, groups[end].max())
    # Steps come first: a drift that goes on is always the newest, and would crowd them out.
    order = {"source_order": events["source"].map(get_args(Source).index), "is_drift": ~is_step}
    keys = ["state_order", *order, "commit_index"]
    events = events.assign(**order).sort_values(keys, ascending=[True, True, True, False])
    return events.drop(columns=["state_order", *order])


def suspect_span(event: Any) -> tuple[int, int]:
    """The indexes of the base and head to gate. They take in every suspect, as the likeliest may be innocent."""
    return min(event["before"], event["earliest"] - 1), event["latest"]


def _cluster(spans: Ints) -> Ints:
    """A label for each span of commits. A wide span joins the commonest narrower one whose middle it covers.

    Spans of one event differ because machines measure different commits, and series have gaps.
    """
    distinct, member, counts = np.unique(spans, axis=0, return_inverse=True, return_counts=True)
    before, after = distinct.T
    middles = (before + after + 1) // 2
    cluster_sizes, labels = np.zeros(len(distinct), np.int64), np.arange(len(distinct))
    for at in np.lexsort((-counts, after - before)):
        covered = np.where((middles > before[at]) & (middles <= after[at]), cluster_sizes, 0)
        if covered.any():
            labels[at] = covered.argmax()
        else:
            cluster_sizes[at] = counts[at]
    return labels[member.ravel()]
