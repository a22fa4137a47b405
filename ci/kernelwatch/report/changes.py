"""Shows the changes in a history, in the terminal and as a table."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from kernelwatch.analysis.states import STATES
from kernelwatch.report.text import change, counted, interval, literal, quantity
from kernelwatch.results.history import History

_MOST_OPEN = 20
_MOST_SETTLED = 5
_MOST_SERIES = 5
_FEW_RESULTS = 3
_STYLES = {"open": "bold red", "accepted": "yellow", "recovered": "green", "improved": "green"}


def changes_table(changes: pd.DataFrame, history: History) -> pd.DataFrame:
    """The columns that docs/reference/history.md lists."""
    series, hashes = history.series.iloc[changes["series"]], history.commits["commit"].to_numpy()
    labels, positions = hashes, changes["position"].to_numpy()
    if _is_table(history):
        table_positions = history.commits["position"].to_numpy()
        positions = table_positions[changes["commit_index"]]
        labels = hashes if all(hashes) else table_positions
    columns = {
        "series": series["name"].to_numpy(),
        "position": positions,
        "commit": hashes[changes["commit_index"]],
        **{name: changes[name].to_numpy() for name in ("ratio", "direction", "low", "high", "old", "new", "kind")},
        **{name: labels[changes[name]] for name in ("before", "earliest", "latest")},
        **{name: series[name].to_numpy() for name in ("machine", "env", "unit")},
        **{name: changes[name].to_numpy() for name in ("source", "reason", "state", "accepted_reason", "event")},
    }
    return pd.DataFrame(columns)


def print_changes(
    events: pd.DataFrame, changes: pd.DataFrame, history: History, measured: int, everything: bool, console: Console
) -> None:
    members = changes.groupby("event").indices
    for state in STATES:
        listed = events[events["state"] == state]
        if listed.empty:
            continue
        shown = listed if everything else listed.head(_MOST_OPEN if state == "open" else _MOST_SETTLED)
        console.print(Text(state.capitalize(), _STYLES.get(state, "bold")))
        for event in shown.itertuples():
            _print_event(event, changes.iloc[members[event.Index]], history, everything, console)
        if len(shown) < len(listed):
            console.print(Text(f"  and {len(listed) - len(shown)} more; --all lists them", "dim"))
        console.print()
    counts = Counter(events["state"])
    found = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state] or state == "open")
    extent = f"{measured} series over {len(history.commits)} {'positions' if _is_table(history) else 'commits'}"
    console.print(Text(f"{found} in {extent}" if len(events) else f"no changes in {extent}", "bold"), soft_wrap=True)


def _print_event(event: Any, changes: pd.DataFrame, history: History, everything: bool, console: Console) -> None:
    def line(text: str, style: str = "") -> None:
        console.print(literal(text, style), soft_wrap=True)

    worst = changes.loc[event.worst]
    line(f"  {_heading(event, history)}", "bold")
    parts = [f"{len(changes)} series {event.direction}"]
    if not _is_table(history):
        parts.append(f"source: {event.source}")
    if event.kind == "step" and event.earliest < event.latest:
        parts.append(f"it may be any of {_name(event.earliest, history)} to {_name(event.latest, history)}")
    if worst["points"] < _FEW_RESULTS and event.source != "benchmark":
        parts.append(f"on {counted(int(worst['points']), 'result')} so far")
    line(f"    {'; '.join(parts)}")
    if event.reason:
        line(f"    {event.reason}")
    keys = {"in_state": changes["state"] == event.state, "size": np.abs(np.log(changes["cost"].fillna(math.inf)))}
    ordered = changes.assign(**keys).sort_values(list(keys), ascending=False)
    shown = ordered if everything else ordered.head(_MOST_SERIES if event.state == "open" else 1)
    for one in shown.itertuples():
        line(f"    {_describe(one, event.state, history)}")
    if len(shown) < len(ordered):
        line(f"    and {len(ordered) - len(shown)} more", "dim")


def _describe(one: Any, event_state: str, history: History) -> str:
    series = history.series.iloc[one.series]
    has_ratio = not math.isnan(one.ratio)
    parts = [f"{quantity(one.old, series['unit'])} → {quantity(one.new, series['unit'])}"]
    if has_ratio:
        parts.append(interval(one.low, one.high))
    if (one.new > one.old) != (one.direction == "slower"):
        parts.append("higher is better")
    parts += [f"on {series[name]}" for name in ("machine", "env") if (history.runs[name] != series[name]).any()]
    if one.state == "accepted":
        parts.append(f"accepted: {one.accepted_reason}")
    elif one.state != event_state:
        parts.append(one.state)
    return f"{change(one.ratio) if has_ratio else '':>8}  {series['name']}  ({', '.join(parts)})"


def _heading(event: Any, history: History) -> str:
    if event.kind == "drift":
        return f"drift from {_name(event.before, history)} to {_name(event.commit_index, history)}"
    commit = history.commits.iloc[event.commit_index]
    date = "" if pd.isna(commit["date"]) else f"{commit['date']:%Y-%m-%d}"
    since = "" if _is_table(history) else f"(since {_name(event.before, history)})"
    return " ".join(filter(None, [_name(event.commit_index, history), date, commit["subject"], since]))


def _name(commit_index: int, history: History) -> str:
    commit = str(history.commits["commit"][commit_index])
    if not commit:
        return f"position {history.commits['position'][commit_index]}"
    return commit[:8] if re.fullmatch("[0-9a-fA-F]{20,}", commit) else commit


def _is_table(history: History) -> bool:
    return "position" in history.commits
