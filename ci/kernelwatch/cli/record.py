"""The command that measures commits into the results folder."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.automation.backlog import has_suite_result, run_asv
from kernelwatch.cli import options
from kernelwatch.cli.terminal import progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.record import REPLICATES, Recorder
from kernelwatch.gate.git import commits_in
from kernelwatch.gate.logs import new_log
from kernelwatch.measure.machine import describe_machine
from kernelwatch.report.text import counted
from kernelwatch.settings import settings_at_hand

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
    wanted, steps, seconds = commits_in(project, commits), options.read_build(build), options.read_timeout(timeout)
    suite_machine = (machine or describe_machine()["machine"]) if runs_suite else ""
    options.make_out_folder(LOG_FOLDER)
    measured, failed = 0, []
    with progress_bar() as progress:
        log = new_log(LOG_FOLDER, "head")
        recorder = Recorder(project, commands, log, progress, machine, replicates, env, steps, seconds, again)
        for place, commit in enumerate(wanted, 1):
            missing = commands if again else recorder.missing(commit)
            lacks_suite = runs_suite and (again or not has_suite_result(project, commit, suite_machine))
            if not (missing or lacks_suite):
                continue
            progress.announce(f"measuring {commit[:8]}, {place} of {len(wanted)}")
            if lacks_suite:
                run_asv(project, commit, machine)
            has_ended = not missing or recorder.record(commit, missing)
            if has_ended and (not lacks_suite or has_suite_result(project, commit, suite_machine)):
                measured += 1
            else:
                failed.append(commit[:8])
    skipped = len(wanted) - measured - len(failed)
    before = f", and skipped {skipped} measured before" if skipped else ""
    say(f"measured {counted(measured, 'commit')} into {project.results_dir}{before}")
    if failed:
        names = ", ".join(failed[:5]) + (", …" if failed[5:] else "")
        raise KernelwatchError(f"{counted(len(failed), 'commit')} failed, as told above: {names}; another run retries")
