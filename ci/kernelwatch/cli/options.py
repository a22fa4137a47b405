"""The options that several commands share, and what they are turned into."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.estimate import FEWEST_REPLICATES
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import fork_point, resolve, with_repository
from kernelwatch.gate.request import Request
from kernelwatch.project import NoProject, Project, find_project, read_project
from kernelwatch.results.history import History, read_history
from kernelwatch.settings import parse_slowdown

Base = Annotated[str, typer.Argument(help="The commit to compare with.")]
Head = Annotated[str | None, typer.Argument(help="The commit to judge. Default: the working tree.")]
Bench = Annotated[
    list[str] | None, typer.Option("--bench", "-b", metavar="REGEX", help="Only matching benchmarks; repeatable.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="The asv.conf.json. Default: the nearest.")]
Env = Annotated[
    str | None,
    typer.Option("--env", "-E", metavar="ENV", help="A Python, or an asv environment. Default: the project's."),
]
Slowdown = Annotated[str | None, typer.Option(metavar="3%", help="The slowdown to catch, for every benchmark.")]
Budget = Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Time for more replicates. Default: 60.")]
CounterBudget = Annotated[
    float | None,
    typer.Option(
        min=0, metavar="SECONDS", help="Time limit for hardware counters, after imports; 0 collects none. Default: 30."
    ),
]
Replicates = Annotated[int, typer.Option(min=FEWEST_REPLICATES, metavar="N", help="Replicates to start with.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Replicates to run at once. Default: what fits.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on an inconclusive verdict too.")]
MergeBase = Annotated[bool, typer.Option("--merge-base", help="Compare with the commit at which HEAD left BASE.")]
Branch = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The branch whose history to read. Default: asv's `branches`, and HEAD's."),
]
Source = Annotated[Path | None, typer.Argument(help="An asv results folder. Default: the one in asv.conf.json.")]


def open_project(config: Path | None) -> Project:
    return read_project(config) if config else find_project(Path.cwd())


def new_request(
    base: str,
    head: str | None,
    bench: list[str] | None,
    config: Path | None,
    env: str | None,
    out: Path,
    merge_base: bool = False,
) -> Request:
    patterns = read_patterns(bench)
    project = with_repository(open_project(config))
    revisions = {"base": resolve(project, base), "head": resolve(project, head)}
    if merge_base:
        revisions["base"] = fork_point(project, revisions["base"], revisions["head"])
    out.mkdir(parents=True, exist_ok=True)
    if not any(out.iterdir()):
        # It often lies in the checkout, where it must neither show as a change nor be copied as one.
        (out / ".gitignore").write_text("*\n")
    return Request(project, revisions, out, patterns, {"base": env, "head": env})


def open_history(source: Path | None) -> tuple[History, Project | None]:
    """The results in SOURCE, and their project if there is one at hand: it stores them, or holds their commits."""
    folder, projects = find_results(source)
    owners = [project for project in projects if project.results_dir.resolve() == folder.resolve()]
    history = read_history(folder, say, [*(clone for one in (*owners, *projects) for clone in one.clones), folder])
    holders = [project for project in projects if history.repo in project.clones]
    return history, next(iter(owners + holders), None)


def find_results(source: Path | None) -> tuple[Path, list[Project]]:
    """The results folder that SOURCE stands for, and the projects around it and around the current folder."""
    if source is None:
        project = find_project(Path.cwd())
        return project.results_dir, [project]
    top, projects, faults = source.resolve(), [], set()
    for start in (top, Path.cwd()):
        try:
            projects.append(find_project(start))
        except NoProject:
            pass
        except KernelwatchError as error:
            faults.add(f"{error}; going on without it")
    for fault in sorted(faults):
        say(fault)
    configured = (one.results_dir for one in projects if one.config.parent == top and one.results_dir.is_dir())
    return source if (top / "benchmarks.json").exists() else next(configured, source), projects


def read_patterns(bench: list[str] | None) -> list[re.Pattern[str]]:
    try:
        return [re.compile(text) for text in bench or []]
    except re.error as error:
        raise KernelwatchError(f"--bench {error.pattern!r} is not a regular expression: {error}") from error


def read_slowdown(text: str | None) -> float | None:
    return None if text is None else parse_slowdown(text)


def read_budget(seconds: float | None, option: str = "--budget") -> float | None:
    if seconds is not None and math.isnan(seconds):
        raise KernelwatchError(f"{option} must be a number of seconds")
    return seconds


def read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise KernelwatchError(f"--shard is written I/N, with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
