"""Where a run of GitHub Actions failed, and what the step printed. GitHub has masked its secrets in the log."""

import re
from typing import NamedTuple

import msgspec

from kernelwatch.forge.repository import Repository, parse

READ_ACTIONS = "the permission `actions: read`"
_TIME_OR_COLOUR = re.compile(r"^\ufeff?\d{4}-[\d-]+T[\d:.]+Z ?|\x1b\[[\d;]*m", re.MULTILINE)


class Failure(NamedTuple):
    job_id: int
    job: str
    step: str
    """Empty if the job never started, as when a reviewer rejects it."""


class _Step(msgspec.Struct):
    name: str
    conclusion: str | None = None


class _Job(msgspec.Struct):
    id: int
    name: str
    conclusion: str | None = None
    steps: list[_Step] | None = None


class _Jobs(msgspec.Struct):
    jobs: list[_Job]


def failures_of(repository: Repository, run_id: str) -> list[Failure]:
    """In the run's latest attempt, earliest first."""
    answer = repository.client.get(f"{repository.path}/actions/runs/{run_id}/jobs?per_page=100", READ_ACTIONS)
    return sorted(
        Failure(job.id, job.name, next((step.name for step in job.steps or [] if step.conclusion == "failure"), ""))
        for job in parse(_Jobs, answer).jobs
        if job.conclusion == "failure"
    )


def output_of(repository: Repository, failure: Failure) -> str:
    """From the end of the step's heading, which lists its variables, to its first error."""
    log = repository.client.text(f"{repository.path}/actions/jobs/{failure.job_id}/logs", READ_ACTIONS)
    before, found, after = _TIME_OR_COLOUR.sub("", log).partition("##[error]")
    if not found:
        return ""
    return (before.rpartition("##[endgroup]")[2] + after.partition("\n")[0]).strip()
