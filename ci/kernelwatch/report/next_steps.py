"""The commands that confirm, narrow down and accept an event of the history."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from kernelwatch.analysis.events import suspect_span
from kernelwatch.analysis.states import UNRESOLVED
from kernelwatch.command import unnamed_commands
from kernelwatch.report.text import exact_pattern
from kernelwatch.results.history import History
from kernelwatch.results.verdict import in_environment

WHY_SLOWER, WHY_BROKEN = "Why it is worth it", "Why it is broken"
"""Placeholders for the user's reason, which `accept` refuses."""
_HASH_DIGITS = 12


def next_steps(event: Any, changes: pd.DataFrame, history: History, where: Sequence[str] = ()) -> dict[str, list[str]]:
    """Each command's words, by its label. `event` is a row of `Findings.events`, and `changes` are its members.

    `where` are the options with which `accept` finds this history.
    """
    if event.state not in UNRESOLVED or event.direction != "slower":
        return {}
    base, head = suspect_span(event._asdict())
    worst = history.series.iloc[changes["series"].at[event.worst]]
    compared = [_hash(base, history), _hash(head, history), "--bench", exact_pattern(str(worst["name"]))]
    if commands := unnamed_commands(history.sources_of(worst["benchmark"], worst["params"])):
        compared += commands[0].arguments
    steps = {}
    # The gate runs both commits in the same surroundings, so it sees only what the code did.
    if event.kind == "failure" or event.blames_code:
        steps["Confirm"] = ["kernelwatch", "gate", *compared]
    if event.kind != "failure" and event.blames_code and max(head - base, event.suspects) > 1:
        steps["Narrow down"] = ["kernelwatch", "bisect", *compared]
    return steps | {"Accept": accept_step(event, changes, history, where)}


def accept_step(event: Any, changes: pd.DataFrame, history: History, where: Sequence[str] = ()) -> list[str]:
    """The command that accepts this event, and no other at the same commit."""
    if event.kind == "failure":
        options = [word for name in _broken_names(event, changes, history) for word in ("--name", name)]
        return [
            "kernelwatch",
            "accept",
            "--broken",
            *options,
            "--base",
            _hash(event.before, history),
            "--reason",
            WHY_BROKEN,
        ]
    options = ["--base", _hash(event.before, history), "--kind", event.kind, "--source", event.source, *where]
    return ["kernelwatch", "accept", _hash(event.commit_index, history), *options, "--reason", WHY_SLOWER]


def _broken_names(event: Any, changes: pd.DataFrame, history: History) -> list[str]:
    """A benchmark that also runs in other environments is named with those in which it began to fail here."""
    series, runs = history.series, history.runs
    failing = series.iloc[changes["series"][changes["state"] == "failing"]]
    in_use = runs["env"][runs["commit_index"] >= event.commit_index].unique()
    namesakes = series[series["name"].isin(failing["name"]) & series["env"].isin(in_use)]
    broken = set(zip(failing["name"], failing["env"], strict=True))
    elsewhere = {name for name, _ in set(zip(namesakes["name"], namesakes["env"], strict=True)) - broken}
    return sorted({in_environment(name, env) if name in elsewhere else name for name, env in broken})


def _hash(commit_index: int, history: History) -> str:
    return str(history.commits["commit"].iat[commit_index])[:_HASH_DIGITS]
