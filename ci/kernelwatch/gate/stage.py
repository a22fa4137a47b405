"""Sets up the sides of a comparison: each revision installed in its environment, with the suite imported over it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.analysis.excuse import Allowances, allowances
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import accepted_in_force
from kernelwatch.gate.checkout import copy_suite
from kernelwatch.gate.edits import describe_edits, edited_files, settings_in_force
from kernelwatch.gate.environment import Installation, Installer
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.side import Side
from kernelwatch.gate.workspace import Workspace, open_workspace
from kernelwatch.results.recording import SIDES
from kernelwatch.settings import Settings


@dataclass
class Stage:
    request: Request
    settings: Settings
    workspace: Workspace
    notes: list[str]
    accepted: Allowances
    installations: dict[str, Installation] = field(default_factory=dict)
    sides: dict[str, Side] = field(default_factory=dict)
    """`base` and `head`; and `unedited`, which is base under its own suite, if the change edits the suite."""
    listings: dict[str, Listing] = field(default_factory=dict)
    _generation: int = 0

    def renew_parents(self, base: str) -> None:
        """Forks share their parent's memory layout, which sways host time alike in all of them."""
        self._generation += 1
        for name in (base, "head"):
            self.sides[name].start(self._generation)


@contextmanager
def open_stage(request: Request, progress: Progress, variables: Mapping[str, str] = {}) -> Iterator[Stage]:
    project, base, head = request.project, request.revisions["base"], request.revisions["head"]
    if not (project.benchmark_dir / "__init__.py").is_file():
        raise KernelwatchError(f"{project.benchmark_dir} is not a benchmark suite: it has no __init__.py")
    settings, notes = settings_in_force(project, request.revisions, request.checks_settings)
    accepted, edits = accepted_in_force(project, request.revisions, request.checks_settings)
    notes += edits
    edited = edited_files(project, base, project.benchmark_dir)
    notes += describe_edits("suite", edited)
    notes += describe_edits("configuration", edited_files(project, base, project.config.resolve()))
    if head.commit and edited_files(project, head, project.benchmark_dir):
        notes.append("The suite is not head's own, so head is not blamed for what runs on neither side.")
        edited = []

    # The workspace closes first, so that nothing still runs in an environment when it is given up.
    with ExitStack() as environments, open_workspace() as workspace, ExitStack() as running:
        stage = Stage(request, settings, workspace, notes, allowances(accepted))

        def add_side(name: str, installation: Installation, suite: Path) -> None:
            environment = workspace.measuring_variables(name, installation.variables, settings.private_caches)
            place = suite, workspace.subfolder(name, "run"), request.logs / f"{name}.log"
            role = "head" if name == "head" else "base"
            side = Side(role, installation.python, {**environment, **variables}, *place, project.launch_method)
            stage.sides[name] = running.enter_context(closing(side))

        for name in SIDES:
            progress.step(f"installing {request.revisions[name].name}", 0, 1)
            installer = Installer(project, request.revisions[name], name, workspace, _new_log(request, name))
            stage.installations[name] = installer.install(request.environments.get(name), environments)
            add_side(name, stage.installations[name], project.benchmark_dir)
        notes += dict.fromkeys(note for one in stage.installations.values() for note in one.notes)
        if edited and (suite := copy_suite(project, str(base.commit), workspace.subfolder("unedited", "source"))):
            _new_log(request, "unedited")
            add_side("unedited", stage.installations["base"], suite)

        progress.step("importing the suite", 0, 1)
        for side in stage.sides.values():
            side.start(generation=0)
        stage.listings = {name: side.listing() for name, side in stage.sides.items()}
        yield stage


def _new_log(request: Request, side: str) -> Path:
    log = request.logs / f"{side}.log"
    log.write_bytes(b"")
    return log
