"""Whether another run of a workflow has taken the place of one that was cancelled."""

from datetime import datetime

import msgspec

from kernelwatch.forge.jobs import READ_ACTIONS
from kernelwatch.forge.repository import Repository, parse


class _Run(msgspec.Struct):
    id: int
    workflow_id: int
    head_sha: str
    run_attempt: int
    run_started_at: datetime
    """That of its latest attempt."""
    updated_at: datetime
    head_branch: str | None = None
    conclusion: str | None = None
    """None until it ends."""


class _Runs(msgspec.Struct):
    workflow_runs: list[_Run]


def is_replaced(repository: Repository, run_id: str, attempt: int | None) -> bool:
    """By a later attempt, or by another run for the same commit, which then has the last word."""
    actions = f"{repository.path}/actions"
    run = parse(_Run, repository.client.get(f"{actions}/runs/{run_id}", READ_ACTIONS))
    if attempt is not None and run.run_attempt > attempt:
        return True
    path = f"{actions}/workflows/{run.workflow_id}/runs?head_sha={run.head_sha}&per_page=100"
    listed = parse(_Runs, repository.client.get(path, READ_ACTIONS)).workflow_runs
    return any(_replaces(other, run) for other in listed if other.id != run.id and other.head_branch == run.head_branch)


def _replaces(other: _Run, run: _Run) -> bool:
    if other.conclusion in ("skipped", "action_required"):
        return False
    if other.conclusion == "cancelled":
        return (other.run_started_at, other.id) > (run.run_started_at, run.id)
    # Of two runs that start together, GitHub may cancel either.
    return other.conclusion is None or other.updated_at >= run.run_started_at
