"""The entries of the Atom feed: one for each event that made something slower, the newest first."""

import uuid
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pandas as pd

from kernelwatch.report.text import change, quantity
from kernelwatch_dashboard.data import DashboardData

_MOST_ENTRIES = 100
_MOST_LINES = 10


class Entry(NamedTuple):
    id: str
    title: str
    link: str
    updated: str
    lines: list[str]


def feed_id(*parts: str) -> str:
    """The same in every build, so that a feed reader shows each regression once."""
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii(("kernelwatch", *parts))).urn


def feed_entries(data: DashboardData) -> list[Entry]:
    events = data.findings.events
    slower = events[(events["direction"] == "slower") & (events["source"] != "benchmark")]
    newest = slower.sort_values("commit_index", ascending=False, kind="stable")[:_MOST_ENTRIES]
    changes = data.findings.changes
    changes = changes.assign(nth=changes.groupby(["series", "kind", "direction"]).cumcount())
    changes = changes[changes["event"].isin(newest.index)].sort_values("cost", ascending=False, na_position="first")
    listed = changes.groupby("event").head(_MOST_LINES).join(data.history.series.drop(columns="kind"), on="series")
    members: dict[Any, list[Any]] = {}
    for one in listed.itertuples():
        members.setdefault(one.event, []).append(one)
    return [_entry(data, event, members[event.Index]) for event in newest.itertuples()]


def timestamp(date: Any) -> str:
    """Atom needs one even where a result has none."""
    return (pd.Timestamp(0) if pd.isna(date) else date).isoformat()[:19] + "Z"


def _entry(data: DashboardData, event: Any, changes: list[Any]) -> Entry:
    commit, date, subject = (
        data.history.commits[name].iat[event.commit_index] for name in ("commit", "date", "subject")
    )
    title = f"{_size(changes[0])} in {changes[0].name}"
    if event.count > 1:
        title += f" and {event.count - 1} more"
    title += f" at {str(commit)[:8]}"
    if event.source != "code":
        title += f" ({event.source})"
    if event.state != "open":
        title += f" ({event.state})"
    lines = [f"{one.name} on {one.machine}: {_size(one)}, to {quantity(one.new, one.unit)}" for one in changes]
    # Both ends of a drift move as results come in, so its id rests on a series and not on a commit.
    anchor = min((one.name, one.machine, one.env, one.nth) for one in changes) if event.kind == "drift" else commit
    return Entry(
        id=feed_id(data.name, str(anchor), event.kind, event.source),
        title=title,
        link="index.html#/changes?" + urlencode({"commit": commit}),
        updated=timestamp(date),
        lines=[str(line) for line in (subject, event.reason, *lines) if line],
    )


def _size(one: Any) -> str:
    return "Worse" if pd.isna(one.ratio) else change(one.ratio)
