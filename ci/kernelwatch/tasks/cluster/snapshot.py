"""A project as data, for nodes that have neither its disk nor its forge."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import working_files
from kernelwatch.gate.commands.filling import WorkingTree
from kernelwatch.gate.commands.paths import named_paths
from kernelwatch.gate.git import top_of
from kernelwatch.git_command import ask_git, git
from kernelwatch.portable.origin import is_environment
from kernelwatch.project import Project
from kernelwatch.tasks.cluster.repositories import Packed, pack_repositories

MOST_BYTES = 2 << 30
"""Of the working tree. It is held in memory, here and on each node."""
_LOG = re.compile(r".*\.log|nohup\.out|slurm-.*\.out")


class File(NamedTuple):
    mode: int
    content: bytes
    """Of a link, its target. One without leads to the original."""
    modified: float = 0


@dataclass(frozen=True)
class Snapshot:
    """Its paths are absolute, as they are on the machine that took it."""

    project: Project
    repositories: Sequence[Packed]
    files: Mapping[Path, File]
    """With the folders and links."""
    files_digest: str
    digest: str


def take_snapshot(project: Project, commits: Sequence[str], commands: Sequence[Command], is_local: bool) -> Snapshot:
    """What git ignores is left out, but for the suite's data and the commands'. A local cluster gets links to it."""
    top = top_of(project.repo)
    ignored = ignored_paths(top)
    linked = [path for path in ignored if is_local and not project.benchmark_dir.is_relative_to(path)]
    paths = {*_working_files(top), *_beside_repository(project, top)}
    if project.uses_asv:
        paths |= {project.config, *_files_in(project.benchmark_dir, {project.results_dir.resolve(), *linked})}
    _check_size(paths)
    files = {path: _read(path) for path in paths if os.path.lexists(path)}
    if commands:
        named = [] if is_local else [name for one in commands for name in named_paths(one, project.root, top)]
        # A link would not do for a version file, as a command's copy takes that as it is.
        lent = _lent_data(top, named, files).items()
        files = {path: file for path, file in lent if not (is_local and stat.S_ISDIR(file.mode))} | files
    files_digest = _digest((path, file.mode, file.content) for path, file in sorted(files.items()))

    holders = {folder for path in files for folder in (path, *path.parents)}
    files |= {path: File(stat.S_IFLNK, b"") for path in linked if path not in holders}
    sent = holders | set(files)
    # asv falls back on these, to list the benchmarks of a commit that does not build.
    branches = [name or "HEAD" for name in project.branches]
    # `git show` reads a commit's parent, even if it is to print no patch.
    wanted = [*commits, *(f"{commit}^" for commit in commits), "HEAD^", *branches]
    repositories = pack_repositories(top, wanted, [path for path in ignored if path in sent])
    digest = _digest([(files_digest, sorted(files)), *(repository.identity for repository in repositories)])
    return Snapshot(project, repositories, files, files_digest, digest)


def ignored_paths(top: Path) -> list[Path]:
    names = git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").split("\0")
    paths = {top / name for name in names if name and Path(name).name != "__pycache__"}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _working_files(top: Path) -> Iterator[Path]:
    """Without untracked logs, this run's own among them, which would make every snapshot differ from the last."""
    tracked = set(working_files(top, ["."], untracked=False))
    for name in working_files(top, ["."]):
        if name in tracked or not is_log(top / name):
            yield top / name


def is_log(path: Path) -> bool:
    return bool(_LOG.fullmatch(path.name)) or str(path) in (os.readlink(f"/proc/self/fd/{one}") for one in (1, 2))


def _beside_repository(project: Project, top: Path) -> Iterable[Path]:
    """A suite may be kept apart from the code that it measures."""
    folder = project.config.parent
    if folder.resolve().is_relative_to(top):
        return []
    if ask_git(folder, "rev-parse", "--show-toplevel"):
        return [folder / name for name in working_files(folder, ["."])]
    return [path for pattern in ("*.py", "*.yml", "*.txt") for path in folder.glob(pattern)]


def _files_in(folder: Path, left_out: set[Path]) -> Iterator[Path]:
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.name.startswith(".") or path.name == "__pycache__" or path in left_out:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif not (is_environment(path) or (path / "asv-env-info.json").exists()):
            yield from _files_in(path, left_out)


def _lent_data(top: Path, named: Sequence[str], files: Mapping[Path, File]) -> dict[Path, File]:
    """What a command's copy of a revision would be given, and how the user's CMake builds were configured."""
    with TemporaryDirectory() as scratch:
        for folder in {path.parent for path in files if path.is_relative_to(top)}:
            Path(scratch, folder.relative_to(top)).mkdir(parents=True, exist_ok=True)
        WorkingTree(top).lend_data([name for name in named if top / name not in files], Path(scratch))
        lent = {top / path.relative_to(scratch): _read(path) for path in Path(scratch).rglob("*")}
    caches = (top / folder / "CMakeCache.txt" for name in named for folder in Path(name).parents)
    return lent | {path: _read(path) for path in caches if path.is_file()}


def _check_size(paths: Iterable[Path]) -> None:
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError):
            sizes[path] = path.lstat().st_size
    if sum(sizes.values()) > MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise KernelwatchError(
            f"the working tree is too large to send to the nodes: the limit is {MOST_BYTES >> 20} MiB, "
            f"and {largest} alone has {sizes[largest] >> 20} MiB; keep large data outside the project"
        )


def _read(path: Path) -> File:
    status = path.lstat()
    if path.is_symlink():
        return File(stat.S_IFLNK, os.fsencode(path.readlink()))
    return File(stat.S_IFDIR, b"") if path.is_dir() else File(status.st_mode, path.read_bytes(), status.st_mtime)


def _digest(records: Iterable[tuple[object, ...]]) -> str:
    total = hashlib.sha256()
    for record in records:
        parts = (hashlib.sha256(part).hexdigest() if isinstance(part, bytes) else part for part in record)
        total.update(ascii(list(parts)).encode())
    return total.hexdigest()[:32]
