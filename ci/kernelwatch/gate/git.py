"""Questions for git. None of them changes the user's repository."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git, committed_text, git
from kernelwatch.portable.cache import cache_folder
from kernelwatch.project import Project
from kernelwatch.results.atomic import draft_in
from kernelwatch.results.context import GitChanges

_MOST_CHANGES = 20


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str | None
    """None for the working tree."""


@cache
def top_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def resolve(project: Project, name: str | None) -> Revision:
    if name is None:
        if project.url:
            raise KernelwatchError(f"there is no working tree of {project.url} here, so name both commits")
        return Revision("working tree", None)
    top_of(project.repo)
    try:
        commit = git(project.repo, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except KernelwatchError as error:
        raise KernelwatchError(f"{name!r} is not a commit in {project.repo}") from error
    return Revision(name, commit)


def fork_point(project: Project, base: Revision, head: Revision) -> Revision:
    """The merge base, so that head is not blamed for lacking what base has gained since."""
    require_history(project.repo)
    try:
        commit = git(project.repo, "merge-base", str(base.commit), head.commit or "HEAD")
    except KernelwatchError as error:
        raise KernelwatchError(f"{base.name} and {head.name} have no commit in common") from error
    return Revision(base.name if commit == base.commit else commit[:8], commit)


def commits_in(project: Project, given: str) -> list[str]:
    """One commit, or those of `A..B` along first parents, oldest first."""
    first, dots, last = given.partition("..")
    if not dots:
        return [str(resolve(project, given.removesuffix("^!")).commit)]
    start, end = (resolve(project, name or "HEAD").commit for name in (first, last))
    commits = git(project.repo, "rev-list", "--first-parent", "--reverse", f"{start}..{end}").split()
    if not commits:
        raise KernelwatchError(f"{given} holds no commit; the older one comes first")
    return commits


def require_history(repo: Path) -> None:
    if git(repo, "rev-parse", "--is-shallow-repository") == "true":
        raise KernelwatchError(f"{repo} is a shallow clone; run `git fetch --unshallow`, or set `fetch-depth: 0`")


def read_file(path: Path, revision: Revision, top: Path) -> str:
    """A file's text in a revision; empty if it has no such file."""
    if revision.commit is None:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    name = path.relative_to(top).as_posix()
    exists = git(top, "ls-tree", revision.commit, "--", name)
    return committed_text(top, revision.commit, name) if exists else ""


def changes_between(project: Project, base: Revision, head: Revision) -> GitChanges:
    top, tip = top_of(project.repo), head.commit or "HEAD"
    commits = ask_git(top, "log", "--format=%h %s", "--no-show-signature", f"{base.commit}..{tip}", "--").splitlines()
    names = changed_files(top, str(base.commit), head.commit)
    return GitChanges(commits[:_MOST_CHANGES], names[:_MOST_CHANGES], len(commits), len(names))


def changed_files(top: Path, base: str, head: str | None) -> list[str]:
    """Without `head`, up to the working tree."""
    files = set(ask_git(top, "diff-tree", "-r", "-z", "--name-only", base, head or "HEAD", "--").split("\0"))
    if head is None:
        files |= {line[3:] for line in ask_git(top, "status", "--porcelain", "-z", "--no-renames").split("\0")}
    return sorted(files - {""})


def with_repository(project: Project) -> Project:
    """For a `repo` that is a URL: the clone of it that holds the configuration, or else one in the cache."""
    if project.url is None:
        return project
    with suppress(KernelwatchError):
        remotes = git(project.repo, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        # By name alone, as the clone may be of a fork.
        if _repository_name(project.url) in map(_repository_name, remotes):
            return replace(project, repo=top_of(project.repo), url=None)
    clone = cache_folder("repositories", hashlib.sha256(project.url.encode()).hexdigest()[:16])
    if clone.exists():
        git(clone, "fetch", "--quiet", "--tags", "--force", "--update-head-ok", "origin", "refs/heads/*:refs/heads/*")
        return replace(project, repo=clone)
    with draft_in(clone.parent) as draft:
        draft.mkdir()
        git(draft, "clone", "--quiet", "--no-checkout", "--", project.url, ".")
        draft.rename(clone)
    return with_repository(project)


def _repository_name(url: str) -> str:
    return re.split(r"[/:]", url.rstrip("/").removesuffix(".git"))[-1].lower()
