"""What `accept` records for an event of the history."""

from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.analysis.event_entries import Terms, event_entries, measured_entries
from kernelwatch.analysis.excuse import limit_text, percent
from kernelwatch.cli.event_choice import Choice
from kernelwatch.cli.terminal import say
from kernelwatch.git_command import ask_git
from kernelwatch.report.text import quantity
from kernelwatch.results.accepted import Acceptance, Identity


def of_event(
    choices: Sequence[Choice], accepted: Sequence[Acceptance], reason: str, limit: float | None
) -> tuple[list[Acceptance], list[str]]:
    """The entries to correct or add, and the lines that describe them. `choices` are one event, on each branch."""
    say(f"accepting {choices[0].title}")
    edits: dict[Identity, Acceptance] = {}
    lines: dict[Identity, str] = {}
    for choice in choices:
        found = choice.selection
        measured = measured_entries(found.changes, choice.event.Index, found.history, found.settings, reason)
        entries = event_entries(found.changes, found.history, measured, accepted, Terms(reason, limit, *_span(choice)))
        for one, line in zip(entries, _lines(entries, measured, choice), strict=True):
            if one.identity not in edits or one.up_to > edits[one.identity].up_to:
                edits[one.identity], lines[one.identity] = one, line
        needed = {one.benchmark: one.up_to for one in sorted(measured.values(), key=lambda one: one.up_to)}
        for name, least in needed.items():
            if limit and limit < least:
                say(f"{name} may still fail: what was measured, with room for noise, needs --up-to {percent(least)}")
    return list(edits.values()), sorted(lines.values())


def _span(choice: Choice) -> tuple[str, str]:
    """A step is recorded at the commit that the user blames, so that the gate passes that very commit."""
    history, event = choice.selection.history, choice.event
    hashes = history.commits["commit"]
    if choice.is_measured and choice.place == event.commit_index:
        return hashes[min(event.before, choice.place - 1)], choice.commit
    parent = ask_git(history.repo, "rev-parse", "--verify", f"{choice.commit}^", offline=True) if history.repo else ""
    return parent or hashes[choice.place - 1], choice.commit


def _lines(entries: Sequence[Acceptance], measured: Mapping[int, Acceptance], choice: Choice) -> Iterator[str]:
    history, members = choice.selection.history, choice.selection.changes.iloc[list(measured)]
    series = history.series.iloc[members["series"]]
    units = dict(zip(series["name"], series["unit"], strict=True))
    rates = set(series["name"][(members["new"] < members["old"]).to_numpy()])
    varying = [key for key in ("machine", "env") if history.runs[key].nunique() > 1]
    for one in entries:
        where = ", ".join(filter(None, (getattr(one.scope, key) for key in varying)))
        name = f"{one.benchmark} on {where}" if where else one.benchmark
        if one.worst_value is None:
            yield f"accepted {name} up to {limit_text(one.up_to, one.benchmark in rates)}"
        else:
            value = quantity(one.worst_value, units[one.benchmark])
            yield f"accepted {name} {'down' if one.benchmark in rates else 'up'} to {value}"
