"""The commands that the workflows run for a pull request or a merge group."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kernelwatch.automation.attempts import (
    are_all_there,
    check_is_covered,
    check_is_fresh,
    find_shards,
    needs_another_try,
)
from kernelwatch.automation.delivery import Delivery, FinishedRun
from kernelwatch.automation.outputs import set_outputs
from kernelwatch.automation.run_plan import APPROVAL, PLAN, PLAN_FORMAT, plan_for, read_event
from kernelwatch.cli import options
from kernelwatch.cli.comment import ApiUrl, Author, Repo, RunUrl, full_hash, open_repository, token
from kernelwatch.cli.judge import judge as judge_samples
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.client import GITHUB_API
from kernelwatch.gate.git import with_repository
from kernelwatch.report.files import REPORTS, VERDICT, clear_folder
from kernelwatch.results.verdict import read_verdict

Attempt = Annotated[
    int, typer.Option(min=1, metavar="N", envvar="GITHUB_RUN_ATTEMPT", help="Which attempt of the run this is.")
]


def plan(
    out: options.Out,
    event: Annotated[
        Path, typer.Option(metavar="FILE", envvar="GITHUB_EVENT_PATH", help="The event that started the run.")
    ],
    attempt: Attempt = 1,
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
    config: options.Config = None,
) -> None:
    """Decide what to time, against which commit, and whether a maintainer must approve it first."""

    def has_reviewers() -> bool:
        with open_repository(repo, api_url) as repository:
            return repository.requires_review(APPROVAL)

    project = with_repository(options.open_project(config))
    decided = plan_for(read_event(event), project, token(), has_reviewers, attempt)
    PLAN_FORMAT.write(out / PLAN, decided)
    say(f"against {decided.base[:8]} of {decided.target}: {decided.summary}")
    set_outputs(decided.outputs)


def check_shard(folder: Annotated[Path, typer.Argument(help="The shard's --out.")]) -> None:
    """Fail if a shard keeps the gate from passing, so that "Re-run failed jobs" times it again."""
    if needs_another_try(folder):
        raise typer.Exit(1)


def judge(
    folder: Annotated[Path, typer.Argument(help="Holds each shard's --out, named SHARD.ATTEMPT.")],
    out: options.Out,
    plan: Annotated[str, typer.Option(metavar="JSON", help="The output `plan` of `ci plan`.")],
    attempt: Attempt = 1,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
) -> None:
    """Judge a run's shards together. Refuses to fail twice on the same samples."""
    planned = PLAN_FORMAT.loads(plan, "--plan")
    PLAN_FORMAT.write(out / PLAN, msgspec.structs.replace(planned, attempt=attempt))
    shards = find_shards(folder)
    if not are_all_there(shards):
        # Not raised as an error, which the comment would quote in place of that job's own.
        say("a shard's job failed before it reached the gate")
        raise typer.Exit(2)
    try:
        judge_samples([shard.folder for shard in shards], out, slowdown, strict)
    finally:
        # Whatever the exit status, a verdict that is not sound must not be left for the report.
        if (out / VERDICT).exists():
            verdict = read_verdict(out / VERDICT)
            try:
                check_is_fresh(verdict, shards, attempt)
                check_is_covered(verdict, planned.patterns if verdict.passed else ())
            except KernelwatchError:
                clear_folder(out, REPORTS)
                raise


def report(
    folder: Annotated[
        Path, typer.Argument(help="The run's downloaded artifact. It is read as untrusted data, and may be missing.")
    ],
    head: Annotated[
        str, typer.Option(metavar="HASH", callback=full_hash, help="The full hash of the commit that the run was for.")
    ],
    diff: Annotated[bool, typer.Option("--diff", help="The run was of `kernelwatch diff`, not of the gate.")] = False,
    attempt: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The run's attempt. An earlier one's files do not count.")
    ] = None,
    queue: Annotated[str, typer.Option(metavar="BRANCH", help="The run's branch, if it was for a merge group.")] = "",
    cancelled: Annotated[
        bool, typer.Option("--cancelled", help="The run was cancelled. That is an error, unless another replaced it.")
    ] = False,
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
    author: Author = None,
    run_url: RunUrl = "",
    config: options.Config = None,
) -> None:
    """Turn a finished run into a commit status, and a comment on its pull request. Needs a clone."""
    run = FinishedRun(folder, head, run_url, diff, attempt, queue, cancelled)
    with open_repository(repo, api_url, author) as repository:
        Delivery(run, repository, lambda: with_repository(options.open_project(config)), token(), say).deliver()


def approved(
    environment: Annotated[str, typer.Argument(help="The GitHub environment that the job waited for.")],
    repo: Repo = "",
    api_url: ApiUrl = GITHUB_API,
) -> None:
    """Fail unless a GitHub environment has required reviewers.

    GitHub creates a missing environment with no reviewers, and a job that waits for it then starts unapproved.
    """
    with open_repository(repo, api_url) as repository:
        if not repository.requires_review(environment):
            raise KernelwatchError(
                f"nobody approved this run, as the environment {environment} has no required reviewers; "
                "name some under Settings, Environments, or run `kernelwatch init` for workflows that need none"
            )
