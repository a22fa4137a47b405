"""The backlog: commits of the main branch that have no result yet."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from kernelwatch.command import ENVIRONMENT
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import require_history, resolve, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.results.asv_file import Catalog, Unreadable, parse_result, read_bytes
from kernelwatch.settings import settings_at_hand

WORKFLOW = ".github/workflows/kernelwatch-history.yml"
_MOST_TRIES = 3
"""For a commit whose results hold no value. The fault may be the runner's, so it is measured again."""


def missing_commits(project: Project, since: str | None, shard: tuple[int, int] = (1, 1)) -> list[str]:
    """Oldest first, along first parents up to HEAD. They start at `since`, or else where the workflow was added.

    A commit's shard follows from its place in the history, so jobs agree on it whichever results they have fetched.
    """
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
    index, count = shard
    in_shard = set(commits[index - 1 :: count])
    tries = ((commit, stored.get(commit[:8], [])) for commit in commits[commits.index(first) :] if commit in in_shard)
    most = _MOST_TRIES * (2 if project.uses_asv and settings_at_hand(project.root).commands else 1)
    return [commit for commit, paths in tries if len(paths) < most and not any(map(has_a_value, paths))]


def has_suite_result(project: Project, commit: str, machine: str) -> bool:
    paths = (project.results_dir / machine).glob(f"{commit[:8]}-*.json")
    return any(has_a_value(path) for path in paths if not path.name.startswith(f"{commit[:8]}-{ENVIRONMENT}"))


def has_a_value(result: Path) -> bool:
    with suppress(Unreadable):
        return bool(np.isfinite(parse_result(read_bytes(result), Catalog()).value).any())
    return False
