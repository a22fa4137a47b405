"""A side that runs a command, and its survey: the first run, which finds the series."""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kernelwatch.command import ENVIRONMENT, Command
from kernelwatch.gate.commands import files, paths
from kernelwatch.gate.commands.tree import Tree
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.git import top_of
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.matrix import Environment, interpreter
from kernelwatch.gate.side import Side
from kernelwatch.gate.worker import Worker
from kernelwatch.gate.workspace import Workspace
from kernelwatch.portable.origin import with_suite
from kernelwatch.project import Project, source_folder
from kernelwatch.settings import Settings
from kernelwatch.suite import Contents
from kernelwatch.worker.commands.spec import Spec

_FOREVER = 1e6
"""A worker keeps the time itself, from one timing to the next."""


def for_commands(project: Project, settings: Settings) -> Project:
    """They run in the user's own environment, whatever asv is told to make."""
    folders = settings.source_dirs or ((source_folder(project.root),) if project.builds else project.source_dirs)
    return replace(project, builds=False, environment_type="host", source_dirs=folders)


def environment_for(spec: str | None, commands: list[Command]) -> Environment | None:
    """`spec` is an `--env`. None if it names one of asv's, in which commands do not run."""
    path = os.environ.get("PATH", os.defpath)
    if spec in (None, ENVIRONMENT):
        # kernelwatch may have been started without activating its environment.
        path = os.pathsep.join([path, os.path.dirname(sys.executable)])
        given = next(
            (one.words[0] for one in commands if os.path.basename(one.words[0]).startswith("python")), "python"
        )
        python = shutil.which(given, path=path) or sys.executable
    elif chosen := interpreter(str(spec)):
        python, path = chosen, os.pathsep.join([os.path.dirname(chosen), path])
    else:
        return None
    return Environment(ENVIRONMENT, "host", python, {"PATH": path}, is_given=spec not in (None, ENVIRONMENT, "host"))


@dataclass
class Launcher:
    project: Project
    settings: Settings
    workspace: Workspace
    timeout: float
    _count: int = 0

    def sides(self, command: Command, trees: Mapping[str, Tree], logs: Mapping[str, Path]) -> dict[str, Side]:
        """One for each tree, by its side's name."""
        return {name: self._side(name, command, tree, logs[name]) for name, tree in trees.items()}

    def named_files(self, command: Command, tree: Tree) -> list[Path]:
        root = tree.top / self.project.root.relative_to(top_of(self.project.repo))
        return [tree.top / name for name in paths.named_paths(command, root, tree.top)]

    def _side(self, name: str, command: Command, tree: Tree, log: Path) -> Side:
        folder = self.workspace.subfolder("commands", f"{self._count:03}")
        self._count += 1
        top, named = top_of(self.project.repo), self.named_files(command, tree)
        variables = self.workspace.measuring_variables(
            folder, tree.installation.variables, self.settings.private_caches
        )
        spec = Spec(
            command,
            str(tree.top),
            os.path.relpath(self.project.root / command.folder, top),
            tree.linked,
            self.timeout,
            survey=str(folder / "survey.json"),
            gpu_lock=str(self.workspace.folder / "gpu.lock"),
            has_harness=files.has_harness(command, named),
            is_nvbench=files.is_nvbench(named),
        )
        (folder / "command.json").write_bytes(msgspec.json.encode(spec))
        variables = with_suite(variables, folder)
        return Side(
            name, sys.executable, variables, folder / "command.json", (), folder, log, "forkserver", self.timeout
        )


def start_surveys(sides: Mapping[str, Side]) -> dict[str, Worker]:
    """All at once. Their scripts take turns from the moment at which they need the GPU."""
    for side in sides.values():
        side.start(generation=0)
    workers = {name: Worker(side) for name, side in sides.items()}
    for worker in workers.values():
        worker.send("survey")
    return workers


def finish_surveys(workers: Mapping[str, Worker]) -> None:
    """Gives each side its listing. One that has failed is tried once more alone, as the two may have clashed."""
    flaky = [worker for worker in workers.values() if _finish(worker)]
    for worker in flaky:
        worker.send("survey")
        _finish(worker)
    has_clashed = len(workers) > 1 and any(not worker.side.listing.import_errors for worker in flaky)
    for side in (worker.side for worker in workers.values()) if has_clashed else ():
        # With this, a series that fails again gets one process at a time.
        held = {
            name: replace(one, capabilities=(*one.capabilities, "held setup"))
            for name, one in side.listing.entries.items()
        }
        side.adopt(replace(side.listing, entries=held))


def _finish(worker: Worker) -> bool:
    """Whether it failed in a way that another try might not."""
    with closing(worker):
        try:
            may_be_a_flake = worker.receive(bool, _FOREVER)
            listing = Listing.of(worker.request(Contents, _FOREVER, "contents"))
            worker.side.adopt(replace(listing, reasons={"": "the command times nothing of this name"}))
        except Fault as fault:
            worker.side.adopt(Listing(import_errors={"": fault.observation}))
            return False
    return may_be_a_flake
