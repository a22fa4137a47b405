"""The command that records a known slowdown, or a benchmark that is known to be broken."""

import fcntl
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
from kernelwatch.gate.accepted import is_checked_out, is_versioned, reaches
from kernelwatch.gate.git import resolve, with_repository
from kernelwatch.project import Project
from kernelwatch.report.files import VERDICT
from kernelwatch.report.text import literal
from kernelwatch.results.accepted import Acceptance, KnownBroken, accepted_path, record_accepted
from kernelwatch.results.verdict import BUILD, read_verdict


def accept(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the slowdown is acceptable, or what is broken.")],
    commit: Annotated[
        str | None,
        typer.Argument(
            help="The commit at which the history shows the slowdown. Default: accept what failed the last gate."
        ),
    ] = None,
    bench: options.Bench = None,
    up_to: Annotated[
        str | None,
        typer.Option(
            metavar="10%", help="The largest slowdown to excuse. Default: what was measured, plus room for noise."
        ),
    ] = None,
    broken: Annotated[
        bool,
        typer.Option(
            "--broken",
            help="Accept benchmarks that are wrong or broken, even if this change broke them, and no slowdowns.",
        ),
    ] = False,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="PATH", help="A gate's verdict.json or output folder; with COMMIT, a results folder."
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="A benchmark's full name, to accept it without a measurement. May be repeated."),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REV", help="With --name: the last commit before the change.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Record a known slowdown or broken benchmark in kernelwatch-accepted.toml, so that the gate passes it."""
    reason = reason.strip()
    limit = options.read_slowdown(up_to)
    if not reason:
        raise KernelwatchError("--reason must say why this is accepted")
    if broken and (limit or commit):
        raise KernelwatchError("--broken cannot be combined with --up-to or a commit")
    if base and not name:
        raise KernelwatchError("--base needs --name")
    if name and (bench or source):
        raise KernelwatchError("--name cannot be combined with --bench or --from")
    if name and not broken and not (base and limit):
        raise KernelwatchError("--name needs --base and --up-to, or --broken")
    project = options.open_project(config)
    slower: list[Acceptance] = []
    faulty: list[KnownBroken] = []
    if name and limit:
        slower = _named(with_repository(project), name, limit, reason, str(base), commit)
    elif name:
        after = str(resolve(with_repository(project), base).commit) if base else ""
        faulty = [KnownBroken(one, reason, after) for one in name]
    elif commit:
        slower = _of_history(select_changes(source or project.results_dir, bench, commit, None), commit, reason)
    else:
        patterns = options.read_patterns(bench)
        slower, faulty = _of_verdict(with_repository(project), source or GATE_FOLDER, patterns, reason, broken)
    for one in slower:
        if limit and limit < one.up_to:
            say(f"{one.benchmark} may still fail: what was measured, with room for noise, is {percent(one.up_to)}")
    _record(project, [replace(one, up_to=limit or one.up_to) for one in slower], faulty)


def _record(project: Project, slower: Sequence[Acceptance], broken: Sequence[KnownBroken]) -> None:
    if any(one.benchmark == BUILD for one in broken):
        raise KernelwatchError("a build that fails leaves nothing to measure, so it cannot be accepted")
    # The lock is on the configuration, because each writer replaces the file itself.
    with project.config.open("rb") as config:
        fcntl.flock(config, fcntl.LOCK_EX)
        record_accepted(accepted_path(project), slower, broken)
    lines = [f"accepted {one.benchmark} up to {percent(one.up_to)}" for one in slower]
    lines += [f"accepted {one.benchmark} as known to be broken" for one in broken]
    for line in lines:
        output().print(literal(line), soft_wrap=True)
    advice = "commit it" if slower and slower[0].commit else "commit it with the change"
    say(f"wrote {accepted_path(project)}; {advice}")


def _of_history(found: Selection, commit: str, reason: str) -> list[Acceptance]:
    """A benchmark's limit is that of the machine on which it lost the most."""
    history, slower = found.history, found.changes[found.changes["state"] == "open"]
    # A drift that merely passes through the commit is not meant if a step lies there.
    if (is_step := slower["kind"] == "step").any():
        slower = slower[is_step]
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
        before, place = own["before"].max(), own["commit_index"].min()
        if before >= place or (own["kind"] == "drift").any():
            before, place = own["before"].min(), own["commit_index"].max()
        entries.append(Acceptance(str(name), limit, reason, hashes[before], hashes[place]))
    return entries


def _of_verdict(
    project: Project, source: Path, patterns: Sequence[re.Pattern[str]], reason: str, only_broken: bool
) -> tuple[list[Acceptance], list[KnownBroken]]:
    path = source / VERDICT if source.is_dir() else source
    if not path.exists():
        raise KernelwatchError(f"there is no verdict at {path}: run `kernelwatch gate` first, or name a commit")
    verdict = read_verdict(path)
    base, head = map(verdict.commit_of, ("base", "head"))
    if base is None:
        raise KernelwatchError(f"{path} does not say which commits it compared; use --name, --base and --up-to")
    limits: dict[str, float] = {}
    broken, refusals = [], []
    for row in verdict.rows:
        if not row.blocks or not (matches(row.benchmark, patterns) or matches(row.series, patterns)):
            continue
        if row.is_broken and (row.broken_on_base or only_broken):
            broken.append(KnownBroken(row.benchmark, reason, "" if row.broken_on_base else base))
        elif row.is_broken:
            refusals.append(f"{row.benchmark} is {row.verdict} through this change, which only --broken accepts")
        elif only_broken:
            continue
        elif limit := limit_of(row):
            limits[row.series] = max(limit, limits.get(row.series, 0))
        elif row.verdict == "slower":
            refusals.append(_unbounded(row.benchmark))
        else:
            refusals.append(f"{row.benchmark} is {row.verdict}, with no slowdown to accept")
    if not limits and not broken:
        wanted = "broken benchmark" if only_broken else "slowdown"
        if patterns:
            wanted = f"matching {wanted}"
        raise KernelwatchError(refusals[0] if refusals else f"no {wanted} fails {path}")
    for refusal in refusals:
        say(refusal)
    is_merged = not is_checked_out(project, head) and reaches(project, "HEAD", str(head))
    commit = _commit_to_name(project, head, is_merged) if limits else ""
    return [Acceptance(name, limit, reason, base, commit) for name, limit in limits.items()], broken


def _named(
    project: Project, names: Sequence[str], limit: float, reason: str, base: str, commit: str | None
) -> list[Acceptance]:
    after = str(resolve(project, base).commit)
    head = resolve(project, commit).commit if commit else None
    named = _commit_to_name(project, head, is_merged=head is not None)
    return [Acceptance(name, limit, reason, after, named) for name in names]


def _commit_to_name(project: Project, head: str | None, is_merged: bool) -> str:
    """An entry's `commit`. It is empty for a change that is not merged yet, whose hash may still change."""
    if is_versioned(project) and not is_merged:
        return ""
    if not head:
        raise KernelwatchError(f"{accepted_path(project)} lies outside the code's repository, so it needs a commit")
    return head


def _unbounded(name: str) -> str:
    return f"{name} moved to or from zero, which no limit can bound"
