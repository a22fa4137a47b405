"""What a gate's shards depend on, beside the snapshot that the nodes are sent."""

import os
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.launch import environment_for
from kernelwatch.gate.commands.paths import named_paths
from kernelwatch.gate.git import top_of
from kernelwatch.gate.packages.installed import take_inventory
from kernelwatch.portable.origin import is_environment
from kernelwatch.project import Project
from kernelwatch.tasks.cluster.snapshot import ignored_paths, is_log
from kernelwatch.tasks.task import Site


@dataclass(frozen=True)
class PackagesTask:
    """Lists the packages of each Python that `--env` or a command names, as a node finds it."""

    specs: Sequence[str | None]
    commands: Sequence[Command]
    title = "the list of packages"

    def run(self, site: Site) -> Generator[object, None, None]:
        environments = (environment_for(spec, list(self.commands)) for spec in self.specs)
        for python in dict.fromkeys(str(one.python) for one in environments if one):
            # A compiled benchmark may not need it. Otherwise the gate says what is wrong.
            with suppress(KernelwatchError):
                inventory = take_inventory(python, os.environ)
                yield inventory.markers, sorted((name, one.label) for name, one in inventory.packages.items())


def ignored_stamps(project: Project, commands: Sequence[Command], out: Path) -> list[tuple[str, int, int]]:
    """The size and time of each file that git ignores, as a local cluster reads these in place. They may be huge."""
    top = top_of(project.repo)
    outputs = {out.resolve(), project.results_dir.resolve()}
    named = {top / name for command in commands for name in named_paths(command, project.root, top)}
    stamps = []
    for path in ignored_paths(top):
        starts = [one for one in named if one.is_relative_to(path)]
        if not _is_no_input(path, outputs):
            starts.append(path)
        for file in (file for start in starts for file in _files(start, outputs)):
            with suppress(OSError):
                status = file.stat()
                stamps.append((str(file), status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _files(start: Path, outputs: Collection[Path]) -> Iterator[Path]:
    if not start.is_dir():
        yield start
    for parent, folders, files in os.walk(start):
        folders[:] = [name for name in folders if not _is_no_input(Path(parent, name), outputs)]
        yield from (path for name in files if not is_log(path := Path(parent, name)))


def _is_no_input(path: Path, outputs: Collection[Path]) -> bool:
    """A hidden folder is most often a tool's cache, which any run may change."""
    if not path.is_dir():
        return is_log(path)
    is_cache = path.name.startswith(".") or path.name == "__pycache__"
    return is_cache or path in outputs or is_environment(path) or (path / "asv-env-info.json").exists()
