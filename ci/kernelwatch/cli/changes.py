"""The commands that find changes in the history of results, and accept them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from kernelwatch.analysis.excuse import limit_for, limit_of, percent
from kernelwatch.analysis.findings import find_changes
from kernelwatch.analysis.table import read_series_table
from kernelwatch.cli import options
from kernelwatch.cli.compare import GATE_FOLDER, run_and_present
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import is_in_the_past, is_versioned
from kernelwatch.gate.git import resolve, with_repository
from kernelwatch.project import Project, find_project, read_project
from kernelwatch.report.changes import changes_table, print_changes
from kernelwatch.report.files import VERDICT
from kernelwatch.report.text import literal
from kernelwatch.results.accepted import Acceptance, accepted_path, read_accepted, record_accepted
from kernelwatch.results.export import export_table
from kernelwatch.results.history import History
from kernelwatch.results.verdict import read_verdict
from kernelwatch.settings import Settings, read_settings

_CONFIRM_FOLDER = Path(".kernelwatch/confirm")


@dataclass(frozen=True, eq=False)
class _Selection:
    history: History
    project: Project | None
    settings: Settings
    events: pd.DataFrame
    changes: pd.DataFrame


def changes(
    source: Annotated[
        Path | None,
        typer.Argument(help="An asv results folder, or a table of series, position, value. Default: the project's."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every change to .csv or .parquet.")
    ] = None,
    bench: options.Bench = None,
    commit: Annotated[str | None, typer.Option(metavar="REV", help="Only the events that may lie at it.")] = None,
    slowdown: options.Slowdown = None,
    everything: Annotated[bool, typer.Option("--all", help="List every event and series.")] = False,
    confirm: Annotated[bool, typer.Option("--confirm", help="Gate the two commits of the first open event.")] = False,
) -> None:
    """Find the steps and drift in a history of results, and say what caused them."""
    if out is not None and source is not None and out.resolve() == source.resolve():
        raise KernelwatchError(f"--out would overwrite {source}")
    catch = options.read_slowdown(slowdown)
    found = _select(source, bench, commit, catch)
    if out is not None:
        export_table(changes_table(found.changes, found.history), out)
        say(f"wrote {len(found.changes)} changes to {out}")
    print_changes(found.events, found.changes, found.history, everything, output())
    if confirm:
        _confirm(found, catch)


def accept(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the slowdown is worth it.")],
    commit: Annotated[
        str | None, typer.Argument(help="A commit at which the history shows it. Default: the last gate's change.")
    ] = None,
    bench: options.Bench = None,
    up_to: Annotated[
        str | None, typer.Option(metavar="10%", help="The limit. Default: what was measured, with room for noise.")
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="PATH", help="A gate's verdict or folder; with COMMIT, asv results."),
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option(help="A benchmark's whole name, to accept it unmeasured; repeatable.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="REV", help="With --name: the last commit without it.")] = None,
    config: options.Config = None,
) -> None:
    """Record a known slowdown with its reason, so that it raises no more alarms."""
    reason, limit = reason.strip(), options.read_slowdown(up_to)
    if not reason:
        raise KernelwatchError("--reason must say why the slowdown is accepted")
    if bool(name) != bool(base) or (name and (limit is None or bench or source)):
        raise KernelwatchError("--name goes with --base and --up-to, and without --bench and --from")
    project = read_project(config) if config else find_project(Path.cwd())
    if name and limit:
        entries = _named(with_repository(project), name, limit, reason, str(base), commit)
    elif commit:
        entries = _of_history(_select(source or project.results_dir, bench, commit, None), commit, reason)
    else:
        entries = _of_verdict(with_repository(project), source or GATE_FOLDER, _patterns(bench), reason)
    entries = [replace(one, up_to=limit or one.up_to) for one in entries]
    known = {replace(one, landed="") for one in read_accepted(project)}
    record_accepted(accepted_path(project), [one for one in entries if one not in known])
    for one in entries:
        output().print(literal(f"accepted {one.benchmark} up to {percent(one.up_to)}"), soft_wrap=True)
    say(f"wrote {accepted_path(project)}; commit it{'' if entries[0].commit else ' with the change'}")


COMMANDS: tuple[Callable[..., object], ...] = (changes, accept)


def _select(source: Path | None, bench: list[str] | None, commit: str | None, slowdown: float | None) -> _Selection:
    patterns = _patterns(bench)
    is_table = source is not None and source.is_file()
    history, project = (read_series_table(source), None) if source and is_table else options.open_history(source)
    settings = (read_settings(project.root) if project else Settings()).catching(slowdown)
    wanted = history.series["name"].map(lambda name: _matches(name, patterns)).to_numpy(bool)
    if not wanted.any():
        raise KernelwatchError(f"no series in {history.folder} matches {' or '.join(map(repr, bench or ()))}")
    related = bool((history.commits["commit"] != "").all())
    # All are analysed, as the others are witnesses of the commit and the cause.
    findings = find_changes(history, settings, read_accepted(project), say, related)
    found, keep = findings.changes, wanted[findings.changes["series"]]
    if commit is not None:
        place, events = _place_of(commit, history, project), findings.events
        near = events.index[(events["earliest"] <= place) & (events["latest"] >= place) | (events["place"] == place)]
        keep &= found["event"].isin(near).to_numpy()
    found = found[keep]
    return _Selection(history, project, settings, findings.events_of(found), found)


def _patterns(bench: list[str] | None) -> list[re.Pattern[str]]:
    try:
        return [re.compile(text) for text in bench or []]
    except re.error as error:
        raise KernelwatchError(f"--bench {error.pattern!r} is not a regular expression: {error}") from error


def _matches(name: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    return not patterns or any(pattern.search(name) for pattern in patterns)


def _place_of(commit: str, history: History, project: Project | None) -> int:
    start = commit
    if project is not None:
        with suppress(KernelwatchError):
            start = str(resolve(project, commit).commit)
    places = history.commits.index[history.commits["commit"].str.startswith(start)]
    if len(places) != 1:
        problem = "several measured commits begin with" if len(places) else "there are no results for"
        raise KernelwatchError(f"{problem} {commit!r} in {history.folder}")
    return int(places[0])


def _confirm(found: _Selection, slowdown: float | None) -> None:
    events = found.events[found.events["state"] == "open"]
    if events.empty:
        say("there is no open slowdown to confirm")
        return
    if found.project is None:
        raise KernelwatchError("--confirm needs the project: run it where asv.conf.json and the commits are at hand")
    event = events.iloc[0]
    members = found.changes[(found.changes["event"] == events.index[0]) & (found.changes["state"] == "open")]
    names = set(found.history.series["name"].to_numpy()[members["series"]])
    # Every suspect is taken in, so that a slowdown is not cleared only because its commit was mistaken.
    base, head = found.history.commits["commit"].iloc[[min(event["before"], event["earliest"] - 1), event["latest"]]]
    say(f"confirming {len(names)} benchmark{'s' * (len(names) > 1)} from {base[:8]} to {head[:8]}")
    patterns = [f"^{re.escape(name)}$" for name in sorted(names)]
    request = options.new_request(base, head, patterns, found.project.config, None, _CONFIRM_FOLDER / head[:8])
    rows = run_and_present(replace(request, slowdown=slowdown, checks_settings=False)).rows
    if slower := sum(row.verdict == "slower" for row in rows):
        output().print(literal(f"Confirmed: {slower} of {len(names)} slower in a paired run.", "bold red"))
        raise typer.Exit(1)
    if undecided := [row for row in rows if row.verdict not in ("unchanged", "faster")]:
        raise KernelwatchError(f"neither confirmed nor cleared: {undecided[0].benchmark} is {undecided[0].verdict}")
    if not rows:
        raise KernelwatchError("neither confirmed nor cleared: the benchmarks are skipped on this machine")
    output().print(literal("Not confirmed: in a paired run on this machine the code is no slower.", "bold green"))


def _of_history(found: _Selection, commit: str, reason: str) -> list[Acceptance]:
    """A benchmark's limit is that of the machine on which it lost the most."""
    history, slower = found.history, found.changes[found.changes["state"] == "open"]
    # A drift that merely passes through the commit is not meant if a step lies there.
    slower = slower[slower["kind"] == slower["kind"].max()]
    if slower.empty:
        raise KernelwatchError(f"the history shows no open slowdown at {commit}; `kernelwatch changes` lists them")
    entries, hashes = [], history.commits["commit"]
    for name, own in slower.groupby(history.series["name"].to_numpy()[slower["series"]]):
        if own["cost"].isna().any():
            raise KernelwatchError(_unbounded(str(name)))
        slowdown = found.settings.of(str(name))["slowdown"]
        margins = own["high"] / own["ratio"] - 1
        limit = max(limit_for(cost, margin, slowdown) for cost, margin in zip(own["cost"], margins, strict=True))
        entries.append(Acceptance(str(name), limit, reason, hashes[own["before"].min()], hashes[own["place"].max()]))
    return entries


def _of_verdict(project: Project, source: Path, patterns: Sequence[re.Pattern[str]], reason: str) -> list[Acceptance]:
    path = source / VERDICT if source.is_dir() else source
    if not path.exists():
        raise KernelwatchError(f"there is no verdict at {path}: run `kernelwatch gate` first, or name a commit")
    verdict = read_verdict(path)
    base, head = map(verdict.commit_of, ("base", "head"))
    if base is None:
        raise KernelwatchError(f"{path} does not say which commits it compared; use --name, --base and --up-to")
    commit = _commit_to_name(project, head, is_in_the_past(project, head))
    entries, faults = [], []
    for row in (row for row in verdict.rows if row.blocks and _matches(row.benchmark, patterns)):
        if limit := limit_of(row):
            entries.append(Acceptance(row.benchmark, limit, reason, base, commit))
        elif row.verdict == "slower":
            faults.append(_unbounded(row.benchmark))
        else:
            faults.append(f"{row.benchmark} is {row.verdict}, and only a slowdown can be accepted")
    if not entries:
        raise KernelwatchError(faults[0] if faults else f"no {'matching ' * bool(patterns)}slowdown fails {path}")
    for fault in faults:
        say(fault)
    return entries


def _named(
    project: Project, names: Sequence[str], limit: float, reason: str, base: str, commit: str | None
) -> list[Acceptance]:
    after, head = str(resolve(project, base).commit), commit and resolve(project, commit).commit
    return [Acceptance(name, limit, reason, after, _commit_to_name(project, head, bool(head))) for name in names]


def _commit_to_name(project: Project, head: str | None, is_merged: bool) -> str:
    """A change that is not merged yet may still get another hash, so its entry travels with it and names none."""
    if is_versioned(project) and not is_merged:
        return ""
    if not head:
        raise KernelwatchError(f"{accepted_path(project)} lies outside the code's repository, so it needs a commit")
    return head


def _unbounded(name: str) -> str:
    return f"{name} moved to or from zero, which no limit can bound"
