"""The command that finds changes in the history of results."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from kernelwatch.analysis.events import suspect_span
from kernelwatch.cli import options
from kernelwatch.cli.selection import Selection, select_changes
from kernelwatch.cli.terminal import output, progress_bar, say
from kernelwatch.cli.verdicts import store_and_present
from kernelwatch.command import unnamed_commands
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.run import run_gate
from kernelwatch.report.changes import changes_table, print_changes
from kernelwatch.report.files import GATE_FILES, clear_folder
from kernelwatch.report.text import counted, literal
from kernelwatch.report.wording import after_count, direction_word
from kernelwatch.results.export import export_table
from kernelwatch.results.recording import SIDES
from kernelwatch.results.verdict import Row
from kernelwatch.series import is_memory, timed_name
from kernelwatch.settings import settings_at_hand

_CONFIRM_FOLDER = Path(".kernelwatch/confirm")


def changes(
    source: Annotated[
        Path | None,
        typer.Argument(help="asv results, or a table with columns series, position, value. Default: the project's."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every change to a .csv or .parquet file.")
    ] = None,
    bench: options.Bench = None,
    commit: Annotated[
        str | None, typer.Option(metavar="REV", help="Show only the events that this commit may have caused.")
    ] = None,
    branch: options.Branch = None,
    slowdown: options.Slowdown = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every event and series, not only the first few.")
    ] = False,
    confirm: Annotated[
        bool,
        typer.Option(
            "--confirm", help="Run the gate on the first open or unconfirmed slowdown. Exits with 1 if it is real."
        ),
    ] = False,
    budget: options.Budget = None,
    replicates: options.Replicates = None,
) -> None:
    """Find the steps, drifts and failures in a history of results, and say what caused them."""
    if out is not None and source is not None and out.resolve() == source.resolve():
        raise KernelwatchError(f"--out would overwrite {source}")
    threshold, seconds = options.read_slowdown(slowdown), options.read_budget(budget)
    selections = select_changes(source, bench, commit, threshold, branch)
    if out is not None:
        table = changes_table([(found.changes, found.history) for found in selections])
        export_table(table, out)
        say(f"wrote {len(table)} changes to {out}")
    for found in selections:
        if len(selections) > 1:
            output().rule(literal(found.history.branch), align="left")
        print_changes(found.events, found.changes, found.history, found.extent, everything, output())
    if not confirm:
        return
    if suspect := next((found for found in selections if len(_to_confirm(found.events))), None):
        _confirm(suspect, threshold, seconds, replicates)
    else:
        say("there is no open slowdown to confirm")


def _to_confirm(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["state"].isin(["open", "unconfirmed"]) & (table["direction"] == "slower")]


def _check_commands(found: Selection, series: pd.DataFrame, base: str, head: str) -> None:
    """Results may be somebody else's, so a command that only they name is shown and not run."""
    known = {one.key for one in settings_at_hand(found.project.root).commands} if found.project else set()
    for keys in map(found.history.sources_of, series["benchmark"], series["params"]):
        if known.isdisjoint(keys) and (commands := unnamed_commands(keys)):
            gate = shlex.join(["kernelwatch", "gate", base[:12], head[:12], *commands[0].arguments])
            raise KernelwatchError(f"--confirm runs only the commands in the settings; for this one, run: {gate}")


def _confirm(found: Selection, slowdown: float | None, budget: float | None, replicates: int | None) -> None:
    # The gate can tell only what the code did, so events with other causes come last.
    events = _to_confirm(found.events).sort_values("blames_code", ascending=False, kind="stable")
    event = events.iloc[0]
    members = _to_confirm(found.changes[found.changes["event"] == events.index[0]])
    series = found.history.series.iloc[members["series"]]
    base, head = found.history.commits["commit"].iloc[list(suspect_span(event))]
    _check_commands(found, series, base, head)
    if found.project is None:
        raise KernelwatchError("--confirm needs the project: run it where asv.conf.json and the commits are at hand")
    out = _CONFIRM_FOLDER / head[:8]
    clear_folder(out, GATE_FILES)
    request = options.new_request(base, head, None, found.project.config, None, out)
    request = replace(request, slowdown=slowdown, budget=budget, replicates=replicates)
    rows: list[Row] = []
    for environment, own in series.groupby("env", sort=False):
        names = set(own["name"])
        say(f"confirming {counted(len(names), 'benchmark')} from {base[:8]} to {head[:8]} in {environment}")
        # A result may name its commit by a short hash.
        full_base, full_head = (str(request.revisions[side].commit) for side in SIDES)
        with progress_bar() as progress:
            recording = run_gate(request.narrowed(full_base, full_head, names, str(environment)), progress)
        rows += store_and_present(recording, request.logs).rows
        if any(row.verdict == "slower" for row in rows):
            break  # Another run would overwrite this one's report.
    if worse := Counter(direction_word(row.verdict, row.series) for row in rows if row.verdict == "slower"):
        # A call's time and its peak memory are measured together.
        calls = len(set(map(timed_name, names)))
        counts = ", ".join(f"{count} of {calls} {after_count(word)}" for word, count in worse.items())
        output().print(literal(f"Confirmed: {counts} in a paired run.", "bold red"))
        raise typer.Exit(1)
    if undecided := [row for row in rows if row.verdict not in ("unchanged", "faster")]:
        raise KernelwatchError(f"neither confirmed nor cleared: {undecided[0].benchmark} is {undecided[0].verdict}")
    if not rows:
        raise KernelwatchError("neither confirmed nor cleared: the benchmarks are skipped on this machine")
    cleared = {"takes no more memory" if is_memory(name) else "is no slower" for name in series["name"]}
    sentence = f"Not confirmed: in a paired run on this machine the code {' and '.join(sorted(cleared))}."
    output().print(literal(sentence, "bold green"))
