"""Puts the data of Git LFS in place of its pointer files."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import top_of
from kernelwatch.gate.repository import Repository, reason_of
from kernelwatch.git_command import git
from kernelwatch.project import Project

WITHOUT_FILTER = [
    (f"filter.lfs.{key}", value) for key, value in (("process", ""), ("smudge", ""), ("required", "false"))
]
"""With this, git writes pointers whether or not git-lfs is set up."""
_POINTER = re.compile(rb"version https://\S+\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*")
_LONGEST_POINTER = 1024


@dataclass(frozen=True)
class Pointer:
    oid: str
    size: int

    def path_in(self, store: Path) -> Path:
        return store / "objects" / self.oid[:2] / self.oid[2:4] / self.oid

    def is_in(self, store: Path) -> bool:
        return self.path_in(store).is_file() and self.path_in(store).stat().st_size == self.size


def read_pointer(path: Path) -> Pointer | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LONGEST_POINTER:
        return None
    found = _POINTER.fullmatch(path.read_bytes())
    return Pointer(found[1].decode(), int(found[2])) if found else None


def find_pointers(source: Repository, names: Sequence[str], tree: Path, index: Path | None) -> dict[str, Pointer]:
    """Among the files that `tree` has from `index`, or else from the working tree."""
    if not uses_lfs(tree, names):
        return {}
    asked = os.fsencode("".join(f"{name}\0" for name in names))
    check = "check-attr", *(["--cached"] if index else []), "-z", "--stdin", "filter"
    fields = source.git(*check, index=index, stdin=asked, tree=tree).split("\0")
    filtered = (name for name, value in zip(fields[::3], fields[2::3], strict=False) if value == "lfs")
    return {name: pointer for name in filtered if (pointer := read_pointer(tree / name))}


def uses_lfs(tree: Path, names: Iterable[str]) -> bool:
    attributes = (tree / name for name in names if name.endswith(".gitattributes"))
    return any(path.is_file() and b"filter=lfs" in path.read_bytes() for path in attributes)


def fill(source: Repository, commit: str, pointers: dict[str, Pointer], tree: Path) -> dict[str, str]:
    """A file whose data cannot be had is deleted. Returns the reason for each of those."""
    store = _store(source)
    lacking = [pointer for pointer in pointers.values() if not pointer.is_in(store)]
    reason = _fetch(source, commit, tree, lambda: all(one.is_in(store) for one in lacking)) if lacking else ""
    missing = {}
    for name, pointer in pointers.items():
        if pointer.is_in(store):
            shutil.copyfile(pointer.path_in(store), tree / name)
        else:
            (tree / name).unlink()
            missing[name] = reason
    return missing


def needed_by_the_user(source: Repository, names: Iterable[str]) -> list[str]:
    """Of these files, those that the user's checkout is not known to do without."""
    has_data = any(path.is_file() for path in _store(source).glob("objects/*/*/*"))
    if not source.is_checked_out:
        return list(names)
    paths = {name: source.folder / name for name in names}
    return [name for name, path in paths.items() if (not read_pointer(path) if path.exists() else has_data)]


def check_suite_data(project: Project, may_read: Callable[[str], bool]) -> None:
    """An asv suite runs in the working tree, where nothing is ours to replace."""
    if project.url:
        return
    top = top_of(project.repo)
    if not is_used_in(top):
        return
    for name in _listed(top, ":(attr:filter=lfs)"):
        if read_pointer(top / name) and ((top / name).is_relative_to(project.benchmark_dir) or may_read(name)):
            raise KernelwatchError(
                f"the suite may read {name}, which is only a pointer of Git LFS; run `git lfs pull`, "
                "or give the workflow's checkout `lfs: true`"
            )


def is_used_in(top: Path) -> bool:
    return uses_lfs(top, _listed(top, ":(glob)**/.gitattributes"))


def _listed(top: Path, pathspec: str) -> list[str]:
    return git(top, "ls-files", "-z", "--", pathspec, variables={"GIT_LITERAL_PATHSPECS": "0"}).split("\0")


def _store(source: Repository) -> Path:
    return source.git_folders()[-1] / (source.ask("config", "--type=path", "lfs.storage") or "lfs")


def _fetch(source: Repository, commit: str, tree: Path, is_complete: Callable[[], bool]) -> str:
    """Returns why data may still be missing."""
    if not source.ask("lfs", "version"):
        return "git-lfs is not installed"
    reasons = []
    for name, address in source.remotes().items():
        try:
            source.fetch(address, "lfs", "fetch", "--", name, commit, tree=tree)
            reasons.append("the settings of git-lfs exclude it")
        except KernelwatchError as error:
            reasons.append(reason_of(error))
        if is_complete():
            break
    return next(iter(reasons), "the repository has no remote")
