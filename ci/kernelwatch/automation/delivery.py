"""Turns a finished run into statuses and comments. The run's files are a pull request's, and prove nothing alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kernelwatch.automation.origin import merge_base
from kernelwatch.automation.reporting import Report, read_report
from kernelwatch.automation.run_plan import PLAN, PLAN_FORMAT, RunPlan
from kernelwatch.automation.scope import scope_of
from kernelwatch.errors import KernelwatchError
from kernelwatch.forge.comments import Post, has_comment, keep_current
from kernelwatch.forge.jobs import failures_of, output_of
from kernelwatch.forge.repository import Repository, State
from kernelwatch.forge.runs import is_replaced
from kernelwatch.gate.git import top_of
from kernelwatch.project import Project
from kernelwatch.report.comment import failure_comment, no_code_comment, queue_comment
from kernelwatch.report.error_file import read_error
from kernelwatch.report.files import CODE_CHANGES, VERDICT

GATE_STATUS = "kernelwatch"
_RUN_ID = re.compile(r"/actions/runs/(\d+)")
_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-(\d+)-[0-9a-f]+")
_CANCELLED = "the run was cancelled, or a job ran out of time or found no runner; run it again"


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    head: str
    url: str = ""
    is_diff: bool = False
    attempt: int | None = None
    queue_branch: str = ""
    """The temporary branch, if the run was for a merge group."""
    is_cancelled: bool = False


class _Target(NamedTuple):
    branch: str
    pull: int


@dataclass(frozen=True)
class Delivery:
    run: FinishedRun
    repository: Repository
    open_project: Callable[[], Project]
    """Called only where needed, as a broken configuration must not block the change that mends it."""
    token: str
    say: Callable[[str], None]

    def deliver(self) -> None:
        targets = self._targets()
        if not targets:
            self.say(f"no open pull request has the head {self.run.head[:8]} any more, so there is nothing to report")
            return
        is_latest = self._is_latest() if self.run.is_cancelled else True
        if is_latest is False:
            self.say("the run was cancelled, and nothing waits for it any more")
            return
        plan = None
        try:
            plan = self._plan()
            found: Report | KernelwatchError | None = self._read(plan)
        except KernelwatchError as error:
            found = error
        own = [target for target in targets if plan is None or target.branch == plan.target]
        if not own:
            self.say("the run was for a branch that no pull request with this head targets any more")
        if isinstance(found, KernelwatchError):
            # With no plan, it may be another pull request's run that broke.
            is_certain = bool(is_latest) and len({one.branch for one in own}) == 1
            for target in own:
                self._tell_error(target, found, is_certain)
        elif found is not None:
            self._tell_findings(own, found)
        elif plan is not None:
            for target in own:
                self._tell_untimed(target, plan)
        self._withdraw_pass(targets)

    def _is_latest(self) -> bool | None:
        """Whether the status still waits for this run. None if the forge does not tell."""
        run = self.run
        if not (run_id := _RUN_ID.search(run.url)):
            return None
        try:
            has_left_the_queue = run.queue_branch and not self.repository.has_branch(run.queue_branch)
            return not (has_left_the_queue or is_replaced(self.repository, run_id[1], run.attempt))
        except KernelwatchError as error:
            self.say(f"cannot tell whether another run has replaced this one: {error}")
            return None

    def _targets(self) -> list[_Target]:
        if not self.run.queue_branch:
            return [_Target(pull.base.ref, pull.number) for pull in self.repository.open_pulls_at(self.run.head)]
        if not (named := _QUEUE_BRANCH.fullmatch(self.run.queue_branch)):
            raise KernelwatchError(f"{self.run.queue_branch!r} is not the branch of a merge group")
        return [_Target(named[1], int(named[2]))]

    def _plan(self) -> RunPlan | None:
        path = self.run.folder / PLAN
        return PLAN_FORMAT.read(path) if path.exists() else None

    def _read(self, plan: RunPlan | None) -> Report | None:
        """None if the run had nothing to measure. A gate that leaves no sound verdict must not pass in silence."""
        run = self.run
        if run.is_diff:
            path = run.folder / CODE_CHANGES
            return read_report(path, run.head, run.url) if path.exists() else None
        if run.is_cancelled:
            raise KernelwatchError(_CANCELLED)
        is_current = plan is None or run.attempt in (None, plan.attempt)
        if is_current and plan and plan.next in ("skip", "label"):
            return None
        if not (is_current and (run.folder / VERDICT).exists()):
            raise (read_error(run.folder) if is_current else None) or self._error_in_log()
        notes = [f"{plan.summary}."] if plan and plan.patterns else []
        report = read_report(run.folder / VERDICT, None, run.url, notes)
        if report.post.commit != run.head:
            raise KernelwatchError("the run's verdict is on another commit")
        return report

    def _error_in_log(self) -> KernelwatchError:
        """For a step that leaves no error of its own, such as an install."""
        cause, output = "the run failed before it had one, or was rejected; its log says why", ""
        if run_id := _RUN_ID.search(self.run.url):
            try:
                failures = failures_of(self.repository, run_id[1])
                # The gate's step also fails in a shard that is merely slower.
                if failure := min(failures, key=lambda one: one.step == "Gate", default=None):
                    cause = f'the job "{failure.job}" failed' + (failure.step and f' at "{failure.step}"')
                    output = output_of(self.repository, failure) if failure.step else ""
            except KernelwatchError as error:
                self.say(f"cannot read the run's log: {error}")
        return KernelwatchError(cause, output)

    def _tell_findings(self, targets: list[_Target], report: Report) -> None:
        stale, has_counted = [], False
        for target in targets:
            if self.run.is_diff:
                self._set_pending(target, report.description)
                self._comment(target, report.post)
                continue
            try:
                # A merge group's commit is made for one target, which may move on while the group is timed.
                counts = self.run.queue_branch or report.base == self._merge_base(target)
            except KernelwatchError as error:
                self._tell_error(target, error)
                continue
            if counts:
                self._tell(target, report)
                has_counted = True
            else:
                stale.append(target)
        # A verdict that counts for one target was that pull request's, and casts no doubt on another's pass.
        casts_doubt = report.state != "success" and not has_counted
        for target in stale:
            self.say(f"the verdict is not against the merge base with {target.branch}, so it does not count there")
            description = f"Not timed against today's merge base with {target.branch}; run it again"
            self._set_pending(target, description, over_a_pass=casts_doubt)

    def _tell_untimed(self, target: _Target, plan: RunPlan) -> None:
        if self.run.is_diff:
            self.say("the run has no generated code to show")
        elif plan.next == "label":
            if self._state(target.branch) in (None, "pending"):
                self._set_status(target.branch, "pending", plan.summary)
        elif error := self._objection_to_skipping(target):
            self._tell_error(target, error)
        else:
            self._set_status(target.branch, "success", plan.summary)
            post = Post("gate", self.run.head, no_code_comment(self.run.head, self.run.url))
            if not self.run.queue_branch and has_comment(self.repository, target.pull, post):
                self._comment(target, post)

    def _objection_to_skipping(self, target: _Target) -> KernelwatchError | None:
        """Decided again here, by code that the pull request cannot edit."""
        try:
            scope = scope_of(self.open_project(), self._merge_base(target), self.run.head)
        except KernelwatchError as error:
            return error
        return None if scope.is_empty else KernelwatchError("the run skipped the gate, but the change touches code")

    def _tell_error(self, target: _Target, error: KernelwatchError, is_certain: bool = True) -> None:
        if self.run.is_diff:
            raise error
        if is_certain or self._state(target.branch) in (None, "pending"):
            cause = str(error).replace(f"{self.run.folder}/", "")
            text = failure_comment(self.run.head, cause, error.trace, self.run.url)
            self._tell(target, Report(Post("gate", self.run.head, text), "error", "The gate gave no verdict"))

    def _tell(self, target: _Target, report: Report) -> None:
        # The status first, as merging waits for it.
        self._set_status(target.branch, report.state, report.description)
        if not self.run.queue_branch:
            self._comment(target, report.post)
        elif report.state != "success":
            self._comment(target, Post("queue", self.run.head, queue_comment(report.post.text)))

    def _withdraw_pass(self, targets: list[_Target]) -> None:
        """A pull request that has left the default branch must not go on showing the pass that it had there."""
        default = self.repository.default_branch
        if all(target.branch != default for target in targets) and self._state(default) == "success":
            self._set_status(default, "pending", f"The pass was against {default}, which is no longer the target")

    def _merge_base(self, target: _Target) -> str:
        return merge_base(top_of(Path.cwd()), self.token, target.branch, self.run.head)

    def _status_name(self, branch: str) -> str:
        """A status belongs to a commit, whatever its target. Only a name for each target keeps verdicts apart."""
        return GATE_STATUS if branch == self.repository.default_branch else f"{GATE_STATUS} ({branch})"

    def _state(self, branch: str) -> str | None:
        return self.repository.state_of(self.run.head, self._status_name(branch))

    def _set_pending(self, target: _Target, description: str, over_a_pass: bool = False) -> None:
        state = self._state(target.branch)
        if state is None or (over_a_pass and state == "success"):
            self._set_status(target.branch, "pending", description)

    def _set_status(self, branch: str, state: State, description: str) -> None:
        name = self._status_name(branch)
        self.repository.set_status(self.run.head, name, state, description, self.run.url)
        self.say(f"the status `{name}` of {self.run.head[:8]} is {state}")

    def _comment(self, target: _Target, post: Post) -> None:
        self.say(f"the comment on pull request {target.pull} is {keep_current(self.repository, target.pull, post)}")
