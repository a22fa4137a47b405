"""The commands that the workflows run."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.adoption.declared_install import install_declared
from kernelwatch.automation import confirmations
from kernelwatch.automation.backlog import has_a_value, missing_commits
from kernelwatch.automation.branch import BRANCH, ResultsBranch
from kernelwatch.automation.new_results import copy_results
from kernelwatch.automation.outputs import set_outputs, uses_lfs
from kernelwatch.automation.reporting import announce_regressions
from kernelwatch.cli import ci_gate, options
from kernelwatch.cli.comment import ApiUrl, Author, Repo, RunUrl, open_repository, token
from kernelwatch.cli.record import LOG_FOLDER, Machine
from kernelwatch.cli.terminal import output, progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.client import GITHUB_API
from kernelwatch.gate.commands.record import RecordOptions
from kernelwatch.gate.git import resolve, top_of, with_repository
from kernelwatch.report.terminal import print_verdict
from kernelwatch.report.text import counted
from kernelwatch.settings import settings_at_hand
from kernelwatch.tasks.history import Work, open_history_run
from kernelwatch.tasks.task import Site

app = typer.Typer(help="The steps of the CI workflows that `init` writes.", rich_markup_mode=None, no_args_is_help=True)

Branch = Annotated[str, typer.Option(metavar="NAME", help="The branch on origin that stores the results.")]
NewResults = Annotated[Path, typer.Option(metavar="DIR", help="The folder that collects new results for `ci publish`.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="REV", help="The oldest commit to measure. Default: the one that added the history workflow."),
]
_NEW_RESULTS = Path(".kernelwatch/new")


@app.command(context_settings={"ignore_unknown_options": True})
def install(
    pip_options: Annotated[list[str] | None, typer.Argument(help="For `pip install`, such as an index.")] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="A lock or another list, whose versions installed packages get. May be repeated."
        ),
    ] = None,
    left_out: Annotated[
        list[str] | None, typer.Option("--except", metavar="NAME", help="A package to leave as it is. May be repeated.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Install what pyproject.toml, requirements.txt and constraints.txt ask for, and the `python` on the path lacks."""
    install_declared(options.open_project(config), also or [], left_out or [], pip_options or [], say)


@app.command()
def fetch(branch: Branch = BRANCH, config: options.Config = None) -> None:
    """Copy the results branch into the project's results folder."""
    project = options.open_project(config)
    count = ResultsBranch(top_of(project.config.parent), branch, token()).fetch_into(project.results_dir)
    say(f"fetched {count} files into {project.results_dir}")


@app.command()
def backlog(
    shards: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="How many jobs may share the work.")] = 1,
    since: Since = None,
    config: options.Config = None,
) -> None:
    """Tell the workflow which shards of `ci measure` have commits to measure, so that no other takes a GPU."""
    project = with_repository(options.open_project(config))
    busy = [index for index in range(1, shards + 1) if missing_commits(project, since, (index, shards))]
    say(f"{len(busy)} of {counted(shards, 'shard')} with commits to measure")
    set_outputs({"busy": str(busy) if busy else "", "shards": str(shards), "lfs": uses_lfs(project.repo, "HEAD")})


@app.command()
def measure(
    out: NewResults = _NEW_RESULTS,
    since: Since = None,
    minutes: Annotated[int, typer.Option(min=0, help="Start no further commit after this many minutes.")] = 240,
    machine: Machine = None,
    shard: options.Shard = "1/1",
    ray: options.Ray = None,
    gpu: options.Gpu = None,
    tasks: options.Tasks = None,
    config: options.Config = None,
) -> None:
    """Measure every commit up to HEAD that has no result yet."""
    project = with_repository(options.open_project(config))
    work = Work(settings_at_hand(project.root).commands, project.uses_asv)
    if not (work.commands or work.suite):
        raise KernelwatchError(f"{project.root} has no asv.conf.json, and no commands in [tool.kernelwatch]")
    cluster = options.read_cluster(ray, gpu, tasks)
    commits, failed = missing_commits(project, since, options.read_shard(shard)), []
    out.mkdir(parents=True, exist_ok=True)
    say(f"{counted(len(commits), 'commit')} to measure")
    if not commits:
        return
    options.make_out_folder(LOG_FOLDER)
    chosen = RecordOptions(machine)
    with progress_bar() as progress, open_history_run(Site(project, LOG_FOLDER, progress), cluster, chosen) as run:
        for commit, _ in run.measure(dict.fromkeys(commits, work), seconds=60 * minutes):
            # At once, so that a cancelled job loses only the commits under way.
            if not any(map(has_a_value, copy_results(project.results_dir, commit, out))):
                progress.announce(f"no value was stored for {commit[:8]}")
                failed.append(commit)
    # Only HEAD counts: an older commit that can never be measured must not fail every run.
    if resolve(project, "HEAD").commit in failed:
        raise KernelwatchError("HEAD could not be measured; the output above says why")


@app.command()
def suspect(config: options.Config = None) -> None:
    """Tell the workflow whether the history has a new slowdown, for which `ci confirm` needs a GPU."""
    found = next(confirmations.suspicions(with_repository(options.open_project(config)), say), None)
    say(f"a step in {found.base[:8]}..{found.head[:8]} is to be confirmed" if found else "no step is to be confirmed")
    set_outputs({"found": found is not None})


@app.command()
def confirm(
    out: NewResults = _NEW_RESULTS,
    most: Annotated[int, typer.Option(min=1, metavar="N", help="The most change points to check in this run.")] = 3,
    budget: options.Budget = None,
    replicates: options.Replicates = None,
    config: options.Config = None,
) -> None:
    """Check each new slowdown in the history by running the gate on it, and store the verdicts."""
    request = options.new_request("HEAD", "HEAD", None, config, None, Path(".kernelwatch/confirm"))
    request = replace(request, budget=options.read_budget(budget), replicates=replicates)
    found = list(islice(confirmations.suspicions(request.project, say), most))
    say(f"{counted(len(found), 'new step')} to confirm")
    for suspicion in found:
        with progress_bar() as progress:
            verdict = confirmations.confirm(suspicion, request, out, progress)
        print_verdict(verdict, output())


@app.command()
def publish(
    folder: Annotated[Path, typer.Argument(help="The --out of `ci measure` and `ci confirm`, or any results folder.")],
    branch: Branch = BRANCH,
) -> None:
    """Push results to the results branch. Several jobs may do so at once."""
    count = ResultsBranch(top_of(Path.cwd()), branch, token()).publish(folder, say)
    say(f"added {count} files to {branch}")


@app.command()
def announce(
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
    author: Author = None,
    run_url: RunUrl = "",
    config: options.Config = None,
) -> None:
    """Report each confirmed regression once, on the pull request that merged it."""
    with open_repository(repo, api_url, author) as repository:
        announce_regressions(repository, with_repository(options.open_project(config)), run_url, say)


for command in (ci_gate.plan, ci_gate.check_shard, ci_gate.judge, ci_gate.report, ci_gate.approved):
    app.command()(command)
