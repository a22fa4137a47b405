"""Deploys a comparison: installs base and head in each environment, and starts a process that imports the suite."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from kernelwatch.command import ENVIRONMENT
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import InForce, accepted_in_force
from kernelwatch.gate.commands.deploy import CommandDeployer
from kernelwatch.gate.edits import (
    SuiteEdit,
    describe_edits,
    edited_files,
    project_on,
    projects_by_side,
    settings_in_force,
    suite_edit,
)
from kernelwatch.gate.install import BuildError, Installation, Installer, describe_installations
from kernelwatch.gate.lfs import check_suite_data
from kernelwatch.gate.logs import new_log
from kernelwatch.gate.matrix import Environment, MatrixChange, read_matrix
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.side import Side
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.source import SuiteSource
from kernelwatch.gate.workspace import Workspace, open_workspace
from kernelwatch.portable.origin import with_suite
from kernelwatch.project import Project
from kernelwatch.results.recording import SIDES, Observation
from kernelwatch.settings import Settings


@dataclass
class Deployment:
    request: Request
    settings: Settings
    head_settings: Settings
    """Only for the direction of a benchmark that base lacks."""
    workspace: Workspace
    notes: list[str]
    accepted: InForce
    source: SuiteSource
    edit: SuiteEdit | None = None
    matrix: list[Sides] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The environments that could not be made here, with the reason."""

    def make_room(self, sides: Sides) -> None:
        """End the other environments' fork servers, which may each hold torch. They start again when asked."""
        for others in self.matrix:
            if others is not sides:
                others.close()


@contextmanager
def deploy(
    request: Request,
    progress: Progress,
    variables: Mapping[str, str] = {},
    with_commands: bool = True,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Deployment]:
    """`meanwhile` is called while a suite is being imported."""
    project = request.project
    asked = request.measured_in, *request.environments.values()
    runs_suite = project.uses_asv and not request.command and ENVIRONMENT not in asked
    if runs_suite and not (project.benchmark_dir / "__init__.py").is_file():
        raise KernelwatchError(f"{project.benchmark_dir} is not a benchmark suite: it has no __init__.py")
    settings, head_settings, notes = settings_in_force(project, request.revisions, request.checks_settings)
    accepted = accepted_in_force(project, request.revisions, request.checks_settings)
    notes += accepted.notes
    logs = {side: new_log(request.logs, side) for side in SIDES}

    # The workspace closes first, so that nothing still runs in an environment when it is given up.
    with ExitStack() as held, open_workspace() as workspace, ExitStack() as running:
        source = SuiteSource(project.benchmark_dir)
        deployment = Deployment(request, settings, head_settings, workspace, notes, accepted, source)
        if runs_suite:
            _deploy_suite(
                deployment, _Builder(deployment, progress, variables, logs, held, running), progress, meanwhile
            )
        if with_commands and not project.url:
            commands = CommandDeployer(request, settings, workspace, logs, progress, held, running)
            for sides in commands.deploy(is_alone=not runs_suite):
                deployment.make_room(sides)
                deployment.matrix.append(sides)
            deployment.notes += commands.notes
        if not deployment.matrix:
            raise KernelwatchError(_nothing_to_run(request, with_commands))
        deployment.notes += describe_installations([sides.installations for sides in deployment.matrix])
        yield deployment


def _deploy_suite(
    deployment: Deployment, builder: "_Builder", progress: Progress, meanwhile: Callable[[], object]
) -> None:
    project, base = deployment.request.project, deployment.request.revisions["base"]
    check_suite_data(project, deployment.source.may_read)
    edited_config = edited_files(project, base, project.config.resolve())
    on_base = project_on(project, base) if edited_config else None
    deployment.edit = suite_edit(project, deployment.source, on_base, base, deployment.workspace.folder / "former")
    deployment.notes += describe_edits(deployment.edit.files if deployment.edit else [], edited_config)
    for environments in builder.pair_environments(on_base):
        builder.add(environments)
    if not deployment.matrix:
        raise KernelwatchError(f"no environment could be made: {next(iter(deployment.skipped.values()))}")

    progress.step("importing the suite", 0, 1)
    for sides in deployment.matrix:
        deployment.make_room(sides)
        # Head runs base's suite only where the plan asks for that.
        needed = [*sides.current.values(), *itertools.islice(sides.former.values(), 1)]
        for side in needed:
            side.start(generation=0)
        meanwhile()
        for side in needed:
            side.list_suite()
        if sides.current:
            for side in sides.all:
                side.name_like(sides.current["head"].listing)


def _nothing_to_run(request: Request, with_commands: bool) -> str:
    missing = f"there is no asv.conf.json in {request.project.root}"
    if not with_commands:
        return f"{missing}, and only an asv suite can show its code without running"
    if spec := request.measured_in or next(filter(None, request.environments.values()), None):
        return f"nothing here runs in the environment {spec}; for a command, --env is a Python"
    return f"{missing}, and no commands in [tool.kernelwatch]; give one after `--`, or run `kernelwatch init`"


class _Builder:
    def __init__(
        self,
        deployment: Deployment,
        progress: Progress,
        variables: Mapping[str, str],
        logs: Mapping[str, Path],
        held: ExitStack,
        running: ExitStack,
    ) -> None:
        self._deployment, self._progress, self._variables = deployment, progress, variables
        self._logs, self._held, self._running = logs, held, running
        self._installers: dict[tuple[str, str], Installer] = {}
        self._left_out = cache(self._needless_modules)
        self._numbers = itertools.count()
        self._projects = projects_by_side(deployment.request.project, deployment.request.revisions)

    def pair_environments(self, on_base: Project | None) -> list[dict[str, Environment]]:
        request, workspace = self._deployment.request, self._deployment.workspace
        specs = {side: request.environments.get(side) for side in SIDES}
        change = None if request.compares_environments else MatrixChange(on_base, request.revisions["head"])
        found = {
            spec: read_matrix(request.project, change, spec, workspace, self._logs["head"])
            for spec in dict.fromkeys(specs.values())
        }
        base, head = (found[specs[side]].environments for side in SIDES)
        if len(base) != len(head):
            counts = f"base has {len(base)} environments and head {len(head)}"
            raise KernelwatchError(f"{counts}; name one for each, with --base-env and --head-env")
        pairs = [{"base": old.replaces or old, "head": new} for old, new in zip(base, head, strict=True)]
        if request.measured_in is not None:
            return [self._as_measured(pairs, request.measured_in)]
        reasons = dict.fromkeys(reason for matrix in found.values() for reason in matrix.unavailable)
        self._deployment.skipped |= {f"(environment {number})": reason for number, reason in enumerate(reasons, 1)}
        return pairs

    def add(self, environments: dict[str, Environment]) -> None:
        deployment, environment = self._deployment, environments["head"]
        installations, unbuilt = {}, {}
        for side in SIDES:
            try:
                installations[side] = self._install(side, environments[side])
            except KernelwatchError as error:
                if environment.is_dropped:
                    deployment.skipped[f"({environment.name})"] = f"the change drops it from the matrix, and {error}"
                    return
                if not (side == "base" and environment.is_new and isinstance(error, BuildError)):
                    raise
                installations[side] = Installation("", {}, "")
                unbuilt[side] = Observation("failed", str(error), error.trace)

        sides, suite = Sides(environments, installations), deployment.request.project.benchmark_dir
        if not environment.is_dropped:
            sides.current = {side: self._side(side, installations[side], suite, unbuilt.get(side)) for side in SIDES}
        former = suite if environment.is_dropped else None
        if deployment.edit:
            former = deployment.edit.suite
        if former and not unbuilt:
            sides.former = {side: self._side(side, installations[side], former, None) for side in SIDES}
        deployment.matrix.append(sides)

    def _as_measured(self, pairs: list[dict[str, Environment]], name: str) -> dict[str, Environment]:
        named = [pair for pair in pairs if name in (pair["head"].name, pair["base"].name)]
        current = [pair for pair in pairs if not pair["head"].is_dropped]
        if not named and len(current) != 1:
            names = ", ".join(pair["head"].name for pair in pairs)
            raise KernelwatchError(f"the step was measured in {name}, and the matrix here has only {names}")
        if not named:
            self._deployment.notes.append(
                f"The step was measured in {name}. Here there is only {current[0]['head'].name}."
            )
        return {side: replace(one, is_dropped=False) for side, one in (named or current)[0].items()}

    def _install(self, side: str, environment: Environment) -> Installation:
        """Each side is built as its own configuration says. Base's may be what the change mends."""
        if side == "base" and self._projects["base"].build != self._projects["head"].build:
            with suppress(BuildError):
                return self._install_as(self._projects["base"], side, environment)
        return self._install_as(replace(self._projects[side], build=self._projects["head"].build), side, environment)

    def _install_as(self, project: Project, side: str, environment: Environment) -> Installation:
        workspace, revision = self._deployment.workspace, self._deployment.request.revisions[side]
        key = side, repr((sorted(environment.build_variables.items()), project.build))
        if key not in self._installers:
            folder = workspace.subfolder(f"{side}{sum(other == side for other, _ in self._installers) or ''}")
            log, announce = self._logs[side], self._progress.announce
            rivals = list(self._deployment.request.revisions.values())
            self._installers[key] = Installer(
                project, revision, side, folder, workspace, log, self._held, announce, rivals=rivals
            )
        self._progress.step(f"installing {revision.name} in {environment.name}", 0, 1)
        return self._installers[key].install(environment)

    def _needless_modules(self, suite: Path) -> list[str]:
        deployment = self._deployment
        source = deployment.edit.source if deployment.edit and suite == deployment.edit.suite else deployment.source
        return source.unneeded_modules(deployment.request.patterns)

    def _side(self, name: str, installation: Installation, suite: Path, unbuilt: Observation | None) -> Side:
        deployment, project = self._deployment, self._deployment.request.project
        # Paths of equal length on both sides, as they lie in the environment and so sway the layout of memory.
        folder = deployment.workspace.subfolder("sides", f"{next(self._numbers):03}")
        variables = deployment.workspace.measuring_variables(
            folder, installation.variables, deployment.settings.private_caches
        )
        side = Side(
            name,
            installation.python,
            {**with_suite(variables, suite), **self._variables},
            suite,
            self._left_out(suite),
            folder,
            self._logs[name],
            project.launch_method,
            project.timeout,
            unbuilt,
        )
        return self._running.enter_context(closing(side))
