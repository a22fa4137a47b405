"""The command that measures commits into the results folder."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.cli.terminal import progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.record import REPLICATES, RecordOptions
from kernelwatch.gate.git import commits_in
from kernelwatch.report.text import counted
from kernelwatch.settings import settings_at_hand
from kernelwatch.tasks.history import Work, open_history_run
from kernelwatch.tasks.task import Site

LOG_FOLDER = Path(".kernelwatch/record")
Machine = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The machine name to store results under. Default: made from its hardware."),
]


def record(
    context: typer.Context,
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="One commit, or A..B along first parents.")] = "HEAD",
    machine: Machine = None,
    replicates: Annotated[
        int, typer.Option(min=1, metavar="N", help="Runs of a command for each commit.")
    ] = REPLICATES,
    again: Annotated[
        bool, typer.Option("--again", help="Measure again what has been measured, and replace it.")
    ] = False,
    shard: options.Shard = "1/1",
    ray: options.Ray = None,
    gpu: options.Gpu = None,
    tasks: options.Tasks = None,
    env: Annotated[str | None, typer.Option("--env", "-E", metavar="PYTHON", help="The Python of commands.")] = None,
    config: options.Config = None,
    build: options.Build = None,
    timeout: options.Timeout = None,
    folder: options.Folder = None,
) -> None:
    """Measure commits into the results folder. What has been measured is skipped, so a stopped run resumes.

    End with `-- COMMAND...` to measure the benchmarks that a command runs.
    """
    project, given = options.project_for(context.obj, folder, config)
    commands = [given] if given else settings_at_hand(project.root).commands
    runs_suite = project.uses_asv and not given
    if not (commands or runs_suite):
        raise KernelwatchError(f"{project.root} has no asv.conf.json and no commands; give one after `--`")
    (index, count), cluster = options.read_shard(shard), options.read_cluster(ray, gpu, tasks)
    wanted = commits_in(project, commits)[index - 1 :: count]
    chosen = RecordOptions(machine, replicates, env, options.read_build(build), options.read_timeout(timeout))
    options.make_out_folder(LOG_FOLDER)
    with progress_bar() as progress, open_history_run(Site(project, LOG_FOLDER, progress), cluster, chosen) as run:
        ended = run.record(wanted, Work(commands, runs_suite), again)
    failed = [commit[:8] for commit in wanted if not ended.get(commit, True)]
    measured, skipped = len(ended) - len(failed), len(wanted) - len(ended)
    before = f", and skipped {skipped} measured before" if skipped else ""
    say(f"measured {counted(measured, 'commit')} into {project.results_dir}{before}")
    if failed:
        names = ", ".join(failed[:5]) + (", …" if failed[5:] else "")
        raise KernelwatchError(f"{counted(len(failed), 'commit')} failed, as told above: {names}; another run retries")
