"""The entries of the Atom feed: one for each event that made something slower or fail, the worst first."""

import uuid
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pandas as pd

from kernelwatch.report.changes import headline
from kernelwatch.report.text import change, quantity
from kernelwatch_dashboard.branch_pages import BranchPage
from kernelwatch_dashboard.data import DashboardData

_MOST_ENTRIES = 100
"""Of the worst events, and as many of the latest."""
_MOST_LINES = 10


class Entry(NamedTuple):
    id: str
    title: str
    link: str
    updated: str
    lines: list[str]


def feed_id(data: DashboardData, page: BranchPage, *parts: str) -> str:
    """The same in every build, so that a feed reader shows each regression once."""
    branch = () if page.is_first else (page.branch,)
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii(("kernelwatch", data.name, *parts, *branch))).urn


def feed_entries(data: DashboardData, page: BranchPage) -> list[Entry]:
    events = data.findings.events
    slower = events[(events["direction"] == "slower") & (events["source"] != "benchmark")]
    latest = slower["commit_index"].nlargest(_MOST_ENTRIES).index
    listed = slower[slower.index.isin(slower.index[:_MOST_ENTRIES].union(latest))]
    changes = data.findings.changes
    changes = changes.assign(
        nth=changes.groupby(["series", "kind", "direction"]).cumcount(), is_worst=changes.index.isin(events["worst"])
    )
    changes = changes[changes["event"].isin(listed.index)]
    changes = changes.sort_values(["is_worst", "cost"], ascending=False, na_position="first")
    named = changes.groupby("event").head(_MOST_LINES).join(data.history.series.drop(columns="kind"), on="series")
    members: dict[Any, list[Any]] = {}
    for one in named.itertuples():
        members.setdefault(one.event, []).append(one)
    entries: dict[str, Entry] = {}
    for event in listed.itertuples():
        identity = _identity(data, event, members[event.Index])
        while (entry_id := feed_id(data, page, *identity)) in entries:
            identity.append(str(event.source))
        entries[entry_id] = _entry(data, page, entry_id, event, members[event.Index])
    return list(entries.values())


def timestamp(date: Any) -> str:
    """Atom needs one even where a result has none."""
    return (pd.Timestamp(0) if pd.isna(date) else date).isoformat()[:19] + "Z"


def _identity(data: DashboardData, event: Any, changes: list[Any]) -> list[str]:
    """It leaves out what later evidence may change: the state, and whether the code shares the blame."""
    anchor = data.history.commits["commit"].iat[event.commit_index]
    if event.kind == "drift":
        # Both ends of a drift move as results come in, so its id rests on a series and not on a commit.
        anchor = str(min((one.name, one.machine, one.env, one.nth) for one in changes))
    return [str(anchor), event.kind, event.source.removeprefix("code+")]


def _entry(data: DashboardData, page: BranchPage, entry_id: str, event: Any, changes: list[Any]) -> Entry:
    commits = data.history.commits
    before, after = map(data.history.name_of, (event.before, event.commit_index))
    title = f"{_size(changes[0])} in {changes[0].name}"
    if event.count > 1:
        title += f" and {event.count - 1} more"
    title += f" between {before} and {after}" if event.unmeasured or event.kind == "drift" else f" at {after}"
    if event.source != "code":
        title += f" ({event.source})"
    if event.state != "open":
        title += f" ({event.state})"
    lines = [headline(event, data.history), "New" if event.is_new else "", event.reason, *map(_line, changes)]
    return Entry(
        id=entry_id,
        title=title,
        link=f"{page.page}#/changes?" + urlencode({"commit": commits["commit"].iat[event.commit_index]}),
        updated=timestamp(commits["date"].iat[event.commit_index]),
        lines=[line for line in lines if line],
    )


def _line(one: Any) -> str:
    outcome = "started to fail" if one.kind == "failure" else f"{_size(one)}, to {quantity(one.new, one.unit)}"
    return f"{one.name} on {one.machine}: {outcome}"


def _size(one: Any) -> str:
    if one.kind == "failure":
        return "Failure"
    return "Worse" if pd.isna(one.ratio) else change(one.ratio)
