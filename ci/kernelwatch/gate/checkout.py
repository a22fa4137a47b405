"""Copies of the code under test, made without touching the user's checkout or its index."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project

_SUBMODULE = "160000"


def copy_tree(top: Path, commit: str | None, destination: Path, untracked_in: Sequence[str] = (".",)) -> None:
    """Copy a commit, with its submodules. Without a commit, the working tree.

    The working tree is copied too, so that an edit during the run changes nothing.
    """
    destination.mkdir(parents=True, exist_ok=True)
    if commit is None:
        untracked = working_files(top, untracked_in) if untracked_in else []
        for name in {*working_files(top, ["."], untracked=False), *untracked}:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(top / name, destination / name, follow_symlinks=False)
        return
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        index = Path(scratch, "index")
        git(top, "read-tree", "--no-sparse-checkout", commit, index=index)
        listing = git(top, "ls-files", "-z", "--stage", index=index)
        entries = [entry.split("\t", 1) for entry in listing.split("\0") if entry]
        names = os.fsencode("".join(f"{name}\0" for _, name in entries))
        git(top, "checkout-index", f"--prefix={destination}/", "-z", "--stdin", index=index, stdin=names)
    for fields, name in entries:
        mode, pinned, _ = fields.split()
        # One that the user has not checked out stays empty, as it is for them.
        if mode == _SUBMODULE and (top / name / ".git").exists():
            try:
                copy_tree(top / name, pinned, destination / name)
            except KernelwatchError as error:
                raise KernelwatchError(f"the submodule {name} lacks commit {pinned[:8]}; fetch it there") from error


def working_files(top: Path, folders: Sequence[str], untracked: bool = True) -> list[str]:
    """Those that git tracks or does not ignore, in submodules too."""
    others = ["--others", "--exclude-standard"] if untracked else []
    names = set(git(top, "ls-files", "-z", "--cached", *others, "--", *folders).split("\0"))
    found = []
    for name in sorted(names - {""}):
        if (top / name).is_file() or (top / name).is_symlink():
            found.append(name)
        elif (top / name / ".git").exists():
            found += [str(Path(name, inner)) for inner in working_files(top / name, ["."], untracked)]
    return found


def link_untracked(top: Path, copy: Path, suite: Path) -> None:
    """Give a commit's copy the data that lies beside the code in the working tree, such as downloads."""
    for name in filter(None, git(top, "ls-files", "-z", "--others", "--directory").split("\0")):
        path, link = top / name, copy / name
        is_module = path.suffix in (".py", ".pyc") or path.name == "__pycache__" or (path / "__init__.py").exists()
        if link.parent.is_dir() and not os.path.lexists(link) and not (is_module and path.is_relative_to(suite)):
            link.symlink_to(path)


def add_history(top: Path, commit: str | None, copy: Path) -> None:
    """Make a repository of a copy, on the original's objects, for a build that asks git for its version."""
    git(copy, "init", "--quiet", "--template=", f"--object-format={git(top, 'rev-parse', '--show-object-format')}")
    objects, shallow = (top / git(top, "rev-parse", "--git-path", name) for name in ("objects", "shallow"))
    (copy / ".git/objects/info").mkdir(exist_ok=True)
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(objects.resolve()))
    if shallow.exists():
        shutil.copy(shallow, copy / ".git")
    tags = git(top, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    git(copy, "update-ref", "--stdin", stdin=os.fsencode(tags and f"{tags}\n"))
    git(copy, "update-ref", "--no-deref", "HEAD", commit or git(top, "rev-parse", "HEAD"))
    git(copy, "read-tree", "HEAD")


def digest(*folders: Path, pattern: str = "*") -> str:
    """Stands for a commit's hash where there is only a copy of the working tree."""
    total = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob(pattern)):
            if path.is_symlink() or path.is_file():
                content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
                total.update(repr((str(path.relative_to(folder)), len(content))).encode() + content)
    return total.hexdigest()[:40]


def copy_suite(project: Project, commit: str, destination: Path) -> Path | None:
    """The suite as it was at a commit, amid the files that it may read; None if it had none."""
    top = top_of(project.repo)
    folder = os.path.relpath(project.benchmark_dir, top)
    copy_tree(top, commit, destination)
    return destination / folder if (destination / folder / "__init__.py").is_file() else None
