"""Turns a snapshot into a project on a node's own disk."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelwatch.gate.commands.paths import ORIGINAL_SETTING
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.tasks.cluster.repositories import unpack_repository
from kernelwatch.tasks.cluster.snapshot import File, Snapshot
from kernelwatch.tasks.slots import free_slot


@contextmanager
def restored(project: Project, cwd: Path, digest: str, fetch: Callable[[], Snapshot]) -> Iterator[Project]:
    """The copy is the caller's alone, who is put in its `cwd`. It is kept, so the next task need not `fetch` it."""
    with free_slot("snapshots", project.config) as slot:
        stamp = slot / "digest"
        if not (stamp.exists() and stamp.read_text() == digest):
            stamp.unlink(missing_ok=True)
            if slot.exists():
                shutil.rmtree(slot)
            slot.mkdir()
            _unpack(fetch(), slot.resolve())
            stamp.write_text(digest)
        moved = partial(_moved, slot=slot.resolve())
        moved(cwd).mkdir(parents=True, exist_ok=True)
        with chdir(moved(cwd)):
            yield replace(
                project,
                config=moved(project.config),
                repo=moved(project.repo),
                benchmark_dir=moved(project.benchmark_dir),
                results_dir=moved(project.results_dir),
            )


def _moved(path: Path, slot: Path) -> Path:
    """The whole path is kept, so that a relative one between any two folders still holds."""
    return slot / "root" / Path(os.path.normpath(path)).relative_to("/")


def _unpack(snapshot: Snapshot, slot: Path) -> None:
    for repository in snapshot.repositories:
        unpack_repository(repository, _moved(repository.git_folder, slot))
    top = snapshot.repositories[0].git_folder.parent
    git(_moved(top, slot), "config", ORIGINAL_SETTING, top)
    for path, file in snapshot.files.items():
        if stat.S_ISLNK(file.mode):
            file = file._replace(content=os.fsencode(_target(path, os.fsdecode(file.content), top, slot)))
        _write(_moved(path, slot), file)


def _target(link: Path, target: str, top: Path, slot: Path) -> str | Path:
    """A link within the repository stays within the copy. Any other leads where it did."""
    if not target:
        return link
    place = Path(os.path.normpath(link.parent / target))
    if not place.is_relative_to(top):
        return place
    return _moved(place, slot) if os.path.isabs(target) else target


def _write(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(file.mode):
        path.mkdir(exist_ok=True)
    elif stat.S_ISLNK(file.mode):
        path.symlink_to(os.fsdecode(file.content))
    else:
        path.write_bytes(file.content)
        path.chmod(stat.S_IMODE(file.mode))
        os.utime(path, (file.modified, file.modified))
