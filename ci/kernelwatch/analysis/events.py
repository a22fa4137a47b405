"""Groups the series that change together into events."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis.ragged import Ints
from kernelwatch.analysis.states import STATES
from kernelwatch.results.history import History

_NEW_COMMITS, _NEW_AGE = 5, pd.Timedelta(days=2)


def group_events(changes: pd.DataFrame, history: History) -> tuple[pd.DataFrame, Ints]:
    """The events, most urgent first, and the event of each change."""
    label = np.zeros(len(changes), np.int64)
    spans = changes[["before", "commit_index"]].to_numpy()
    names = history.series["name"].to_numpy()[changes["series"]]
    for members in changes.groupby(["kind", "direction", "source"]).indices.values():
        label[members] = label.max() + 1 + _cluster(_narrowed(spans[members], names[members]))
    events = describe_events(changes, label, history)
    return events.reset_index(drop=True), events.index.get_indexer(pd.Index(label)).astype(np.int64)


def describe_events(changes: pd.DataFrame, label: Ints, history: History) -> pd.DataFrame:
    """A row for each label: by state, and then the worst first."""
    size = np.abs(np.log(changes["cost"])).fillna(np.inf)
    ranked = changes.assign(label=label, worst=changes.index, state_order=changes["state"].map(STATES.index), size=size)
    groups = ranked.sort_values(["state_order", "size"], ascending=[True, False], kind="stable").groupby("label")
    of_worst = ["kind", "direction", "source", "blames_code", "reason", "state", "worst", "state_order", "size"]
    events = groups[of_worst].first()
    events["count"] = groups.size()
    # A step lies where all its series allow it. A drift lasts as long as any of them drifts.
    is_drift = events["kind"] == "drift"
    for start, end in ("before", "commit_index"), ("earliest", "latest"):
        events[start] = groups[start].min().where(is_drift, groups[start].max())
        events[end] = groups[end].max().where(is_drift, groups[end].min())

    before, commit_index = (events[name].to_numpy(np.int64) for name in ("before", "commit_index"))
    # Without git, only the commits that some series measured are known. In a table, each series has its own.
    suspects = np.fmax(history.depths[commit_index] - history.depths[before], commit_index - before).astype(np.int64)
    events["suspects"] = np.where(is_drift | history.shares_commits, suspects, 1)
    events["unmeasured"] = np.where(is_drift, 0, (events["suspects"] - 1).clip(0))
    is_recent = np.where(is_drift, before, commit_index) >= _first_new_commit(history)
    events["is_new"] = is_recent | (events["state"] == "unconfirmed")
    keys = {"state_order": True, "direction": False, "size": False, "count": False, "commit_index": False}
    return events.sort_values(list(keys), ascending=list(keys.values())).drop(columns=["state_order", "size"])


def _first_new_commit(history: History) -> int:
    """The last few commits are new, and so are those of the last days, up to a quarter of the history."""
    dates = history.commits["date"]
    of_last_days = (dates > dates.max() - _NEW_AGE).sum() if dates.notna().any() else 0
    return len(dates) - max(_NEW_COMMITS, min(int(of_last_days), len(dates) // 4))


def suspect_span(event: Any) -> tuple[int, int]:
    """The indexes of the base and head to gate. They take in every suspect, as the likeliest may be innocent."""
    return min(event["before"], event["earliest"] - 1), event["latest"]


def _narrowed(spans: Ints, names: NDArray[np.object_]) -> Ints:
    """Each span, or the narrowest within it that the same benchmark has on another machine."""
    table = pd.DataFrame({"name": names, "before": spans[:, 0], "after": spans[:, 1]})
    pairs = table[table["after"] - table["before"] > 1].reset_index().merge(table, on="name", suffixes=("_own", ""))
    pairs = pairs[(pairs["before"] >= pairs["before_own"]) & (pairs["after"] <= pairs["after_own"])]
    pairs = pairs.assign(width=pairs["after"] - pairs["before"]).sort_values("width").drop_duplicates("index")
    narrowed = spans.copy()
    narrowed[pairs["index"]] = pairs[["before", "after"]]
    return narrowed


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
