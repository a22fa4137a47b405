"""The backlog: commits of the main branch that have no result yet. Finds them, and measures them."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import numpy as np

from kernelwatch.automation.new_results import copy_results
from kernelwatch.automation.suites import suite_at
from kernelwatch.command import ENVIRONMENT
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.record import Recorder
from kernelwatch.gate.git import require_history, resolve, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project, read_config
from kernelwatch.results.asv_file import Catalog, Unreadable, parse_result, read_bytes
from kernelwatch.results.atomic import draft_in
from kernelwatch.results.folder import LISTING
from kernelwatch.settings import settings_at_hand

WORKFLOW = ".github/workflows/kernelwatch-history.yml"
_MOST_TRIES = 3
"""For a commit whose results hold no value. The fault may be the runner's, so it is measured again."""


def missing_commits(project: Project, since: str | None) -> list[str]:
    """Oldest first, along first parents up to HEAD. They start at `since`, or else where the workflow was added."""
    top = top_of(project.repo)
    require_history(top)
    commits = git(top, "rev-list", "--first-parent", "--reverse", "HEAD").split()
    if since:
        first = resolve(project, since).commit
    else:
        workflow_edits = git(top, "rev-list", "--first-parent", "--reverse", "HEAD", "--", WORKFLOW).split()
        first = workflow_edits[0] if workflow_edits else commits[-1]
    if first not in commits:
        raise KernelwatchError(f"{since!r} is not among the first parents of HEAD")
    stored: dict[str, list[Path]] = {}
    for path in project.results_dir.glob("*/*-*.json"):
        stored.setdefault(path.name[:8], []).append(path)
    tries = ((commit, stored.get(commit[:8], [])) for commit in commits[commits.index(first) :])
    most = _MOST_TRIES * (2 if project.uses_asv and settings_at_hand(project.root).commands else 1)
    return [commit for commit, paths in tries if len(paths) < most and not any(map(_has_a_value, paths))]


def measure_commits(
    recorder: Recorder, commits: list[str], out: Path, seconds: float, say: Callable[[str], None]
) -> list[str]:
    """Returns the commits that gave no value. Each result goes to `out` at once, so a cancelled run loses only one."""
    project = recorder.project
    if not (project.uses_asv or recorder.commands):
        raise KernelwatchError(f"{project.root} has no asv.conf.json, and no commands in [tool.kernelwatch]")
    deadline, failed = monotonic() + seconds, []
    for done, commit in enumerate(commits):
        if done and monotonic() > deadline:
            say(f"time is up; the next run takes the other {len(commits) - done}")
            break
        say(f"measuring {commit[:8]}, {done + 1} of {len(commits)}")
        if project.uses_asv:
            run_asv(project, commit, recorder.machine)
        if recorder.commands:
            recorder.record(commit, recorder.commands)
        if not any(map(_has_a_value, copy_results(project.results_dir, commit, out))):
            say(f"no value was stored for {commit[:8]}")
            failed.append(commit)
    return failed


def has_suite_result(project: Project, commit: str, machine: str) -> bool:
    paths = (project.results_dir / machine).glob(f"{commit[:8]}-*.json")
    return any(_has_a_value(path) for path in paths if not path.name.startswith(f"{commit[:8]}-{ENVIRONMENT}"))


def run_asv(project: Project, commit: str, machine: str | None) -> None:
    if project.environment_type == "existing":
        raise KernelwatchError(
            f'asv cannot measure commits in an "existing" environment; make it "host" in {project.config}'
        )
    options = ["--machine", machine] if machine else []

    def run(config: Path | str) -> None:
        variables = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"}
        command = sys.executable, "-m", "asv", "run", "--config", config, "--show-stderr", *options, f"{commit}^!"
        # Its status is not 0 when a benchmark fails, which is a result too.
        subprocess.run(command, env=variables, stdin=subprocess.DEVNULL)

    with suite_at(project, commit) as suite:
        if suite == project.benchmark_dir:
            run(project.config)
            return
        settings = read_config(project.config) | {"benchmark_dir": str(suite)}
        # asv would leave the old suite's list of benchmarks in place of today's.
        listing = project.results_dir / LISTING
        current = listing.read_bytes() if listing.exists() else None
        # Beside the real configuration, as the paths in it are relative.
        with draft_in(project.config.parent) as config:
            config.write_text(json.dumps(settings))
            run(config)
        if current:
            listing.write_bytes(current)


def _has_a_value(result: Path) -> bool:
    with suppress(Unreadable):
        return bool(np.isfinite(parse_result(read_bytes(result), Catalog()).value).any())
    return False
