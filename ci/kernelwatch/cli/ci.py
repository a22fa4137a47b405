"""The commands that the workflows run."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.estimate import FIRST_LOOK
from kernelwatch.automation import confirmations
from kernelwatch.automation.backlog import measure_commits, missing_commits
from kernelwatch.automation.branch import BRANCH, ResultsBranch
from kernelwatch.automation.reporting import announce_regressions, deliver, report_of_run
from kernelwatch.cli import options
from kernelwatch.cli.comment import ApiUrl, Author, Repo, RunUrl, open_repository, token, whole_hash
from kernelwatch.cli.terminal import output, progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.client import GITHUB_API
from kernelwatch.gate.git import resolve, top_of, with_repository
from kernelwatch.report.terminal import print_verdict
from kernelwatch.report.text import counted

app = typer.Typer(help="The steps of the workflows.", rich_markup_mode=None, no_args_is_help=True)

Branch = Annotated[str, typer.Option(metavar="NAME", help="The branch of results on origin.")]
Parcel = Annotated[Path, typer.Option(metavar="DIR", help="Where the new files are gathered, to be published.")]
_PARCEL = Path(".kernelwatch/new")


@app.command()
def fetch(branch: Branch = BRANCH, config: options.Config = None) -> None:
    """Copy the published results into the project's results folder."""
    project = options.open_project(config)
    count = ResultsBranch(top_of(project.config.parent), branch, token()).fetch_into(project.results_dir)
    say(f"fetched {count} files into {project.results_dir}")


@app.command()
def measure(
    out: Parcel = _PARCEL,
    since: Annotated[
        str | None, typer.Option(metavar="REV", help="The first commit. Default: the one that added the workflow.")
    ] = None,
    minutes: Annotated[int, typer.Option(min=0, help="No further commit is started after this.")] = 240,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Default: named after its hardware.")] = None,
    config: options.Config = None,
) -> None:
    """Run asv on every commit up to HEAD that has no result yet."""
    project = with_repository(options.open_project(config))
    commits = missing_commits(project, since)
    out.mkdir(parents=True, exist_ok=True)
    say(f"{counted(len(commits), 'commit')} to measure")
    # An older one that can never be measured must not fail every run.
    if resolve(project, "HEAD").commit in measure_commits(project, commits, out, 60 * minutes, machine, say):
        raise KernelwatchError("HEAD could not be measured; asv's output above says why")


@app.command()
def confirm(
    out: Parcel = _PARCEL,
    most: Annotated[int, typer.Option(min=1, help="Events to gate in this run.")] = 3,
    budget: options.Budget = None,
    replicates: options.Replicates = FIRST_LOOK,
    config: options.Config = None,
) -> None:
    """Gate the history's new steps, and keep the verdicts."""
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
    folder: Annotated[Path, typer.Argument(help="What `measure` and `confirm` gathered, or any results folder.")],
    branch: Branch = BRANCH,
) -> None:
    """Add results to the branch of results. Any number may do so at once."""
    say(f"added {ResultsBranch(top_of(Path.cwd()), branch, token()).publish(folder, say)} files to {branch}")


@app.command()
def announce(
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
    author: Author = None,
    run_url: RunUrl = "",
    config: options.Config = None,
) -> None:
    """Report each confirmed regression once, on the pull request that brought it."""
    with open_repository(repo, api_url, author) as repository:
        announce_regressions(repository, with_repository(options.open_project(config)), run_url, say)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="The run's files. They are not trusted, and may be missing.")],
    head: Annotated[str, typer.Option(metavar="HASH", callback=whole_hash, help="The commit that the run was for.")],
    diff: Annotated[bool, typer.Option("--diff", help="The run was of `kernelwatch diff`, not of the gate.")] = False,
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
    author: Author = None,
    run_url: RunUrl = "",
) -> None:
    """Turn a finished run into a commit status, and a comment on its pull request."""
    found = report_of_run(folder, diff, head, run_url)
    if found is None:
        say("the run has no generated code to show")
        return
    with open_repository(repo, api_url, author) as repository:
        deliver(repository, found, run_url, say)


@app.command()
def approved(
    environment: Annotated[str, typer.Argument(help="The GitHub environment that the job waited for.")],
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
) -> None:
    """Fail unless the environment has required reviewers. GitHub makes a missing one without any."""
    with open_repository(repo, api_url) as repository:
        if not repository.requires_review(environment):
            raise KernelwatchError(
                f"nobody approved this run, as the environment {environment} has no required reviewers; "
                "name some under Settings, Environments"
            )
