"""The command that records a known slowdown."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.excuse import limit_for, limit_of, percent
from kernelwatch.cli import options
from kernelwatch.cli.compare import GATE_FOLDER
from kernelwatch.cli.selection import Selection, matches, select_changes
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import is_in_the_past, is_versioned
from kernelwatch.gate.git import resolve, with_repository
from kernelwatch.project import Project
from kernelwatch.report.files import VERDICT
from kernelwatch.report.text import literal
from kernelwatch.results.accepted import Acceptance, accepted_path, read_accepted, record_accepted
from kernelwatch.results.verdict import read_verdict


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
    project = options.open_project(config)
    if name and limit:
        entries = _named(with_repository(project), name, limit, reason, str(base), commit)
    elif commit:
        entries = _of_history(select_changes(source or project.results_dir, bench, commit, None), commit, reason)
    else:
        entries = _of_verdict(with_repository(project), source or GATE_FOLDER, options.read_patterns(bench), reason)
    for one in entries:
        if limit and limit < one.up_to:
            say(f"{one.benchmark} may still fail: what was measured, with room for noise, is {percent(one.up_to)}")
    entries = [replace(one, up_to=limit or one.up_to) for one in entries]
    known = {replace(one, landed="") for one in read_accepted(project)}
    record_accepted(accepted_path(project), [one for one in entries if one not in known])
    for one in entries:
        output().print(literal(f"accepted {one.benchmark} up to {percent(one.up_to)}"), soft_wrap=True)
    say(f"wrote {accepted_path(project)}; commit it{'' if entries[0].commit else ' with the change'}")


def _of_history(found: Selection, commit: str, reason: str) -> list[Acceptance]:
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
        # A machine that skips commits allows a wider range than the others.
        before, place = own["before"].max(), own["place"].min()
        if before >= place or (own["kind"] == "drift").any():
            before, place = own["before"].min(), own["place"].max()
        entries.append(Acceptance(str(name), limit, reason, hashes[before], hashes[place]))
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
    for row in (row for row in verdict.rows if row.blocks and matches(row.benchmark, patterns)):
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
