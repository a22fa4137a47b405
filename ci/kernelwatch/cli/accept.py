"""The command that records a known slowdown, or a benchmark that is known to be broken."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import cycle
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.excuse import percent
from kernelwatch.cli import options
from kernelwatch.cli.accept_event import of_event
from kernelwatch.cli.accept_gate import of_names, of_verdict
from kernelwatch.cli.event_choice import Wanted, choose_event
from kernelwatch.cli.gate import GATE_FOLDER
from kernelwatch.cli.selection import select_changes
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import resolve, with_repository
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.report.next_steps import WHY_BROKEN, WHY_SLOWER
from kernelwatch.report.text import literal
from kernelwatch.results.accepted import Acceptance, KnownBroken, accepted_path, read_accepted
from kernelwatch.results.accepted_edits import record_accepted
from kernelwatch.results.verdict import BUILD, SETUP
from kernelwatch.settings import parse_slowdown

_PLACEHOLDERS = (WHY_SLOWER.lower(), WHY_BROKEN.lower(), "text", "")


class Kind(StrEnum):
    step = "step"
    drift = "drift"


def accept(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the slowdown is acceptable, or what is broken.")],
    commit: Annotated[
        str | None,
        typer.Argument(
            help="A commit that may have caused a slowdown in the history. Default: accept what failed the last gate."
        ),
    ] = None,
    bench: options.Bench = None,
    up_to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="10%",
            help="The largest slowdown to excuse; once, or once for each --name. "
            "Default: what was measured, plus room for noise.",
        ),
    ] = None,
    broken: Annotated[
        bool,
        typer.Option(
            "--broken",
            help="Accept benchmarks that are wrong or broken, even if this change broke them, and no slowdowns.",
        ),
    ] = False,
    results: Annotated[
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
        str | None, typer.Option(metavar="REV", help="With --name or COMMIT: the last commit before the change.")
    ] = None,
    kind: Annotated[Kind | None, typer.Option(help="With COMMIT: the kind of event, if several fit.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="code", help="With COMMIT: the event's source, if several fit.")
    ] = None,
    branch: options.Branch = None,
    config: options.Config = None,
) -> None:
    """Record a known slowdown or broken benchmark in kernelwatch-accepted.toml, so that the gate passes it."""
    reason, limits = _read_reason(reason), [parse_slowdown(text) for text in up_to or []]
    if len(limits) > 1 and len(limits) != len(name or []):
        raise KernelwatchError(f"give --up-to once, or once for each --name, not {len(limits)} times")
    limit = limits[0] if limits else None
    if broken and (limit or commit):
        raise KernelwatchError("--broken cannot be combined with --up-to or a commit")
    if base and not (name or commit):
        raise KernelwatchError("--base needs --name or a commit")
    if (kind or source or branch) and (name or not commit):
        raise KernelwatchError("--kind, --source and --branch need a commit, and cannot be combined with --name")
    if name and (bench or results):
        raise KernelwatchError("--name cannot be combined with --bench or --from")
    if name and not broken and not (base and limit):
        raise KernelwatchError("--name needs --base and --up-to, or --broken")
    project = options.open_project(config)
    if commit and not name:
        selections = select_changes(results or project.results_dir, bench, None, None, branch)
        given = [
            ("--from", results),
            ("--branch", branch),
            ("--config", config),
            *(("--up-to", one) for one in up_to or []),
            *(("--bench", one) for one in bench or []),
        ]
        kept = [word for option, value in given if value for word in (option, str(value))]
        choices = choose_event(selections, project, Wanted(commit, base, kind, source, reason, kept))
        with _locked(project):
            slower, lines = of_event(choices, read_accepted(project), reason, limit)
            _record(project, slower, [], lines)
        return

    checkout = with_repository(project) if base or not name else project
    if name and limit:
        by_name = dict(zip(name, cycle(limits)))
        slower, faulty = of_names(checkout, by_name, reason, str(base), commit), []
        lines = [f"accepted {one.benchmark} up to {percent(one.up_to)}" for one in slower]
    elif name:
        after = str(resolve(checkout, base).commit) if base else ""
        slower, faulty, lines = [], [KnownBroken(one, reason, after) for one in name], []
    else:
        patterns = options.read_patterns(bench)
        slower, faulty, lines = of_verdict(checkout, results or GATE_FOLDER, patterns, reason, limit, broken)
    with _locked(project):
        _record(project, slower, faulty, lines)


def _read_reason(text: str) -> str:
    if text.strip(" \t\r\n.…<>'\"").lower() in _PLACEHOLDERS:
        raise KernelwatchError(f"--reason must say why this is accepted: replace {text!r} with your own words")
    return text.strip()


@contextmanager
def _locked(project: Project) -> Iterator[None]:
    # Not on the file itself, which each writer replaces.
    lock = project.config if project.uses_asv else Path(git(project.repo, "rev-parse", "--absolute-git-dir"), "HEAD")
    with lock.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _record(project: Project, slower: Sequence[Acceptance], broken: Sequence[KnownBroken], lines: list[str]) -> None:
    if any(one.benchmark == BUILD for one in broken):
        raise KernelwatchError("a build that fails leaves nothing to measure, so it cannot be accepted")
    record_accepted(accepted_path(project), slower, broken)
    for one in broken:
        lines.append(f"accepted {one.benchmark} as {'unmeasured' if one.benchmark == SETUP else 'known to be broken'}")
    for line in lines:
        output().print(literal(line), soft_wrap=True)
    advice = "commit it" if slower and (slower[0].commit or slower[0].landed) else "commit it with the change"
    say(f"wrote {accepted_path(project)}; {advice}")
