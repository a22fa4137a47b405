"""Measures the commits that still lack a result, however they came to be missed."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from kernelwatch.automation.parcel import pack_commit
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import require_history, resolve, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project

WORKFLOW = ".github/workflows/kernelwatch-history.yml"


def missing_commits(project: Project, since: str | None) -> list[str]:
    """Oldest first, along first parents, from `since` or else the commit that brought the workflow, up to HEAD."""
    top = top_of(project.repo)
    require_history(top)
    commits = git(top, "rev-list", "--first-parent", "--reverse", "HEAD").split()
    adopted = git(top, "rev-list", "--first-parent", "--reverse", "HEAD", "--", WORKFLOW).split()
    first = resolve(project, since).commit if since else (adopted or commits[-1:])[0]
    if first not in commits:
        raise KernelwatchError(f"{since!r} is not among the first parents of HEAD")
    measured = {path.name[:8] for path in project.results_dir.glob("*/*-*.json")}
    return [commit for commit in commits[commits.index(first) :] if commit[:8] not in measured]


def measure_commits(
    project: Project, commits: list[str], parcel: Path, seconds: float, say: Callable[[str], None]
) -> list[str]:
    """Returns those of which asv stored nothing. Each is packed at once, so a cancelled run loses one at most."""
    deadline, failed = monotonic() + seconds, []
    variables = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"}
    for done, commit in enumerate(commits):
        if done and monotonic() > deadline:
            say(f"time is up; the next run takes the other {len(commits) - done}")
            break
        say(f"measuring {commit[:8]}, {done + 1} of {len(commits)}")
        # Its status is not 0 when a benchmark fails, which is a result too.
        run = sys.executable, "-m", "asv", "run", "--config", project.config, "--show-stderr", f"{commit}^!"
        subprocess.run(run, cwd=project.config.parent, env=variables, stdin=subprocess.DEVNULL)
        if not pack_commit(project.results_dir, commit, parcel):
            say(f"asv stored no result for {commit[:8]}; the next run tries again")
            failed.append(commit)
    return failed
