"""Copies of the code under test, made without touching the user's checkout or its index."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.gate import lfs, submodules
from kernelwatch.gate.git import top_of
from kernelwatch.gate.repository import NotFetched, Repository
from kernelwatch.git_command import ask_git, git
from kernelwatch.project import Project

LeftOut = dict[str, str]
"""Submodules and LFS files that could not be had, by path, with the reason."""

_MOST_NAMED = 3


def copy_tree(top: Path, commit: str | None, destination: Path, untracked_in: Sequence[str] = (".",)) -> LeftOut:
    """Copy a commit, with its submodules and the data of its LFS files. Without a commit, the working tree.

    The working tree is copied too, so that an edit during the run changes nothing.
    What is missing is fetched. If that fails, only what the user's checkout does without too may be left out.
    """
    destination.mkdir(parents=True, exist_ok=True)
    if commit is not None:
        return _copy_commit(Repository.at(top), commit, destination, Path())
    untracked = working_files(top, untracked_in) if untracked_in else []
    names = {*working_files(top, ["."], untracked=False), *untracked}
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(top / name, destination / name, follow_symlinks=False)
    is_plain = not (top / ".gitmodules").exists() and not lfs.uses_lfs(destination, names)
    return {} if is_plain else _complete_working_tree(Repository.at(top), destination, Path())


def describe_left_out(left_out: LeftOut) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(left_out.items()):
        by_reason.setdefault(reason, []).append(name)
    return [
        f"Measured without {', '.join(names[:_MOST_NAMED])}"
        + (f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else "")
        + f", which the checkout lacks and which could not be fetched: {reason.rstrip('.')}."
        for reason, names in by_reason.items()
    ]


def _copy_commit(source: Repository, commit: str, destination: Path, place: Path) -> LeftOut:
    """`place` is its path in the outermost repository."""
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        index = Path(scratch, "index")
        source.git("read-tree", "--no-sparse-checkout", commit, index=index, tree=destination)
        names, pinned = _entries(source, index, destination)
        checkout = "checkout-index", f"--prefix={destination}/", "-z", "--stdin"
        listed = os.fsencode("".join(f"{name}\0" for name in names))
        source.git(*checkout, index=index, stdin=listed, tree=destination, config=lfs.WITHOUT_FILTER)
        pointers = lfs.find_pointers(source, names, destination, index)
    left_out = _fill_pointers(source, commit, pointers, destination, place)
    for submodule in submodules.submodules_of(source, pinned, destination):
        left_out |= _copy_submodule(submodule, destination, place)
    return left_out


def _complete_working_tree(source: Repository, copy: Path, place: Path) -> LeftOut:
    names, pinned = _entries(source, None, copy)
    left_out = _fill_pointers(source, "HEAD", lfs.find_pointers(source, names, copy, None), copy, place)
    for submodule in submodules.submodules_of(source, pinned, source.folder):
        path = submodule.path
        if (source.folder / path / ".git").exists():
            left_out |= _complete_working_tree(Repository.at(source.folder / path), copy / path, place / path)
        elif submodule.is_empty_for_the_user:
            left_out |= _copy_submodule(submodule, copy, place)
    return left_out


def _entries(source: Repository, index: Path | None, tree: Path) -> tuple[list[str], dict[str, str]]:
    """Every name in an index, and the commit of each submodule."""
    listing = source.git("ls-files", "-z", "--stage", index=index, tree=tree)
    entries = [entry.split("\t", 1) for entry in listing.split("\0") if entry]
    pinned = {name: fields.split()[1] for fields, name in entries if fields.startswith(submodules.MODE)}
    return [name for _, name in entries], pinned


def _fill_pointers(
    source: Repository, commit: str, pointers: dict[str, lfs.Pointer], copy: Path, place: Path
) -> LeftOut:
    missing = lfs.fill(source, commit, pointers, copy) if pointers else {}
    for name in lfs.needed_by_the_user(source, missing) if missing else ():
        raise NotFetched(f"the LFS file {place / name} of {commit[:8]}", missing[name])
    return {str(place / name): reason for name, reason in missing.items()}


def _copy_submodule(submodule: submodules.Submodule, copy: Path, place: Path) -> LeftOut:
    source, path = submodule.find(), place / submodule.path
    if source is None and submodule.is_turned_off and not (submodule.parent.folder / submodule.path / ".git").exists():
        return {}
    try:
        return _copy_commit(source or submodule.fetch(), submodule.commit, copy / submodule.path, path)
    except NotFetched as error:
        if not submodule.is_empty_for_the_user:
            raise
        # All or nothing: a part of it could hold pointers.
        shutil.rmtree(copy / submodule.path, ignore_errors=True)
        (copy / submodule.path).mkdir(parents=True)
        return {str(path): error.reason}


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
    # Many a build updates its submodules. The copy has them already, and git could only clone them.
    if (copy / ".gitmodules").exists():
        paths = ask_git(copy, "config", "--file", ".gitmodules", "--name-only", "--get-regexp", r"\.path$")
        for key in paths.splitlines():
            git(copy, "config", f"{key.removesuffix('.path')}.update", "none")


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
