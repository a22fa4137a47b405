"""The options that several commands share, and what they are turned into."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.looks import FEWEST_REPLICATES
from kernelwatch.command import Command, Words, split_words
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.paths import relocated
from kernelwatch.gate.git import fork_point, resolve, top_of, with_repository
from kernelwatch.gate.request import Request
from kernelwatch.git_command import ask_git
from kernelwatch.project import Project, assumed_project, find_project, project_at, read_project
from kernelwatch.settings import parse_slowdown
from kernelwatch.tasks.cluster.options import ClusterOptions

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
Replicates = Annotated[
    int | None,
    typer.Option(
        min=FEWEST_REPLICATES, metavar="N", help="Replicates to start with. Default: 8, or 4 if plainly unchanged."
    ),
]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Replicates to run at once. Default: what fits.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on an inconclusive verdict too.")]
MergeBase = Annotated[bool, typer.Option("--merge-base", help="Compare with the commit at which HEAD left BASE.")]
Branch = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The branch whose history to read. Default: asv's `branches`, and HEAD's."),
]
Build = Annotated[
    list[str] | None,
    typer.Option(metavar="COMMAND", help="A step that builds what the command runs, in each commit; repeatable."),
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long a command may run without a timing or its end. Default: 600."),
]
Folder = Annotated[
    Path | None, typer.Option("--in", metavar="DIR", help="Where the command runs. Default: the current folder.")
]
Shard = Annotated[str, typer.Option(metavar="I/N", help="Run only shard I of N.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Ray cluster. `local` starts one with this machine's GPUs."),
]
Gpu = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL", help="With --ray: the GPUs to use, such as H100, or `none`. Default: the most common."
    ),
]
Tasks = Annotated[
    int | None,
    typer.Option(min=1, max=10_000, metavar="N", help="With --ray: the most tasks at once. Default: one for each GPU."),
]
Source = Annotated[Path | None, typer.Argument(help="An asv results folder. Default: the one in asv.conf.json.")]


def open_project(config: Path | None) -> Project:
    if config:
        return read_project(config)
    # Only in a repository can a command be run without any configuration.
    return project_at(Path.cwd()) if ask_git(Path.cwd(), "rev-parse", "--show-toplevel") else find_project(Path.cwd())


def project_for(
    words: Sequence[str] | None, folder: Path | None, config: Path | None
) -> tuple[Project, Command | None]:
    """`words` are those after `--`, and `folder` is where they run."""
    if words is None:
        if folder:
            raise KernelwatchError("--in needs a command, after `--`")
        return with_repository(open_project(config)), None
    if not words:
        raise KernelwatchError("no command follows `--`")
    where = (folder or Path()).resolve()
    if not where.is_dir():
        raise KernelwatchError(f"--in must name a folder, which {folder} is not")
    top = top_of(where)
    project = read_project(config) if config else project_at(where)
    if project.url or not (where.is_relative_to(project.root) and project.root.is_relative_to(top)):
        project = assumed_project(where)
    # A whole command in quotes, as hyperfine takes it.
    is_line = len(words) == 1 and " " in words[0] and not (where / words[0]).exists()
    given = split_words(words[0]) if is_line else tuple(words)
    return project, Command(relocated(given, top, where), folder=os.path.relpath(where, project.root))


def read_build(steps: list[str] | None) -> tuple[Words, ...]:
    return tuple(map(split_words, steps or []))


def read_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= 1e6:
        raise KernelwatchError(f"--timeout must be a positive number of seconds, a million at most, not {seconds:g}")
    return seconds


def new_request(
    base: str,
    head: str | None,
    bench: list[str] | None,
    config: Path | None,
    env: str | None,
    out: Path,
    merge_base: bool = False,
    words: Sequence[str] | None = None,
    folder: Path | None = None,
) -> Request:
    patterns = read_patterns(bench)
    project, command = project_for(words, folder, config)
    revisions = {"base": resolve(project, base), "head": resolve(project, head)}
    if merge_base:
        revisions["base"] = fork_point(project, revisions["base"], revisions["head"])
    make_out_folder(out)
    return Request(project, revisions, out, patterns, {"base": env, "head": env}, command=command)


def make_out_folder(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    if not any(out.iterdir()):
        # It often lies in the checkout, where it must neither show as a change nor be copied as one.
        (out / ".gitignore").write_text("*\n")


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


def read_cluster(ray: str | None, gpu: str | None, tasks: int | None) -> ClusterOptions | None:
    if ray is not None:
        return ClusterOptions(ray, gpu, tasks)
    if gpu is not None or tasks is not None:
        raise KernelwatchError(f"{'--tasks' if gpu is None else '--gpu'} needs --ray")
    return None


def read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise KernelwatchError(f"--shard is written I/N, with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
