"""What a run of the gate's workflow is to do. It is decided on a hosted runner, before any GPU is taken."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from kernelwatch.automation.origin import merge_base
from kernelwatch.automation.outputs import uses_lfs
from kernelwatch.automation.scope import scope_of
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import top_of
from kernelwatch.project import Project
from kernelwatch.results.stored import Format
from kernelwatch.settings import any_of

RUN_LABEL, FULL_LABEL = "kernelwatch-run", "kernelwatch-full"
APPROVAL = "gpu-approval"
"""The GitHub environment whose reviewers, if it has any, approve a fork's run."""
PLAN = "plan.json"

Step = Literal["skip", "time", "review", "label"]


class RunPlan(msgspec.Struct, frozen=True):
    target: str
    """The branch that the change is to be merged into."""
    base: str
    next: Step
    """Nothing; the gate; the gate, once a reviewer approves; or nothing until a maintainer adds a label."""
    patterns: tuple[str, ...] = ()
    """Those of the benchmarks to time. With none, all are timed."""
    is_full: bool = False
    uses_lfs: bool = False
    attempt: int = 1
    """The attempt of the run that left the files beside this one."""

    @property
    def summary(self) -> str:
        if self.next == "skip":
            return "No code changed, so nothing is timed"
        if self.next == "label":
            return f"Not timed yet: a maintainer must add the label {RUN_LABEL} to approve this commit"
        if self.patterns:
            return f"The changed paths select only the benchmarks that match {' or '.join(self.patterns)}"
        return "Every benchmark is timed"

    @property
    def outputs(self) -> dict[str, str | bool]:
        """For the jobs that follow."""
        return {
            "next": self.next,
            "base": self.base,
            "bench": any_of(self.patterns),
            "full": self.is_full,
            "lfs": self.uses_lfs,
            "plan": PLAN_FORMAT.dumps(self),
        }


PLAN_FORMAT = Format("a run's plan", 1, RunPlan)


class _Repository(msgspec.Struct):
    full_name: str


class _Side(msgspec.Struct):
    ref: str
    sha: str
    repo: _Repository | None = None
    """None if the fork was deleted."""


class _Label(msgspec.Struct):
    name: str

    @property
    def asks(self) -> bool:
        return self.name.lower() in (RUN_LABEL, FULL_LABEL)


class _Pull(msgspec.Struct):
    base: _Side
    head: _Side
    labels: list[_Label] = []


class _MergeGroup(msgspec.Struct):
    base_ref: str
    head_sha: str


class _Sender(msgspec.Struct):
    type: str = "User"


class Event(msgspec.Struct):
    """As much as the plan needs of what started the run."""

    action: str = ""
    label: _Label | None = None
    sender: _Sender = msgspec.field(default_factory=_Sender)
    pull_request: _Pull | None = None
    merge_group: _MergeGroup | None = None

    @property
    def approves(self) -> bool:
        """A label approves the commit that it was added to, and none that is pushed later. A bot reads no code."""
        return self.action == "labeled" and bool(self.label and self.label.asks) and self.sender.type != "Bot"


def read_event(path: Path) -> Event:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Event)
    except msgspec.DecodeError as error:
        raise KernelwatchError(f"{path} is not an event of GitHub Actions: {error}") from error


def plan_for(event: Event, project: Project, token: str, has_reviewers: Callable[[], bool], attempt: int) -> RunPlan:
    if pull := event.pull_request:
        target, head, labels = pull.base.ref, pull.head.sha, [one.name.lower() for one in pull.labels if one.asks]
    elif group := event.merge_group:
        # Not against the group's parent: a queue may merge an entry that failed, if the one behind it passes.
        target, head, labels = group.base_ref.removeprefix("refs/heads/"), group.head_sha, []
    else:
        raise KernelwatchError("only a pull request or a merge group has a target to be timed against")
    base = merge_base(top_of(project.repo), token, target, head)
    scope, is_full = scope_of(project, base, head), FULL_LABEL in labels

    step: Step = "time"
    if scope.is_empty and not labels:
        step = "skip"
    elif pull and (pull.head.repo is None or pull.head.repo != pull.base.repo):
        step = "review" if has_reviewers() else "time" if event.approves else "label"
    return RunPlan(
        target, base, step, () if is_full else scope.patterns, is_full, uses_lfs(project.repo, head), attempt
    )
