"""Puts one revision's code where a Python will find it: on its path, beside it through pip, or in it through asv."""

import fcntl
import hashlib
import itertools
import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.asv_build import Build, Failed, build_in
from kernelwatch.gate.checkout import LeftOut, add_history, copy_tree, describe_left_out, digest, working_files
from kernelwatch.gate.commands.paths import folder_spellings
from kernelwatch.gate.extensions.build import build_extensions
from kernelwatch.gate.extensions.detect import Package, find_extensions
from kernelwatch.gate.extensions.job import WITHOUT_BUILDING, BuildFailure, Job
from kernelwatch.gate.extensions.products import is_leftover
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.logins import without_logins
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.matrix import Environment
from kernelwatch.gate.packages.overlay import NotInstalled
from kernelwatch.gate.packages.own import Packages, Supplier, describe_packages
from kernelwatch.gate.repository import NotFetched
from kernelwatch.gate.workspace import Workspace
from kernelwatch.portable.cache import cache_folder
from kernelwatch.portable.children import PATH_VARIABLE
from kernelwatch.portable.origin import installed_variables, project_packages, source_variables
from kernelwatch.project import Project

_DECLARES_A_PACKAGE = re.compile(r"^\[(build-system|project)\]", re.MULTILINE)


class BuildError(KernelwatchError):
    """The environment is sound, but this revision does not build in it."""

    def __init__(self, side: str, message: str, trace: str = "") -> None:
        super().__init__(message, trace)
        self.side = side


@dataclass(frozen=True)
class Installation:
    python: str
    variables: Mapping[str, str]
    content: str
    """The commit, or a digest of the working tree."""
    left_out: LeftOut = field(default_factory=dict)
    packages: Packages = field(default_factory=Packages)


@dataclass(frozen=True)
class Installer:
    """Serves the environments that share one build of one side."""

    project: Project
    revision: Revision
    side: str
    folder: Path
    workspace: Workspace
    log: Path
    held: ExitStack
    """asv's environments are ours until this closes."""
    announce: Callable[[str], None]
    fill: Callable[[], LeftOut] | None = None
    """Makes the copy of the whole repository, where more than the code under test is needed."""
    rivals: Sequence[Revision] = ()
    """The revisions of the comparison."""
    _extended: set[str] = field(default_factory=set, init=False)
    """The Pythons for which the copy has its extensions."""
    _left_out: LeftOut = field(default_factory=dict, init=False)

    def install(self, environment: Environment) -> Installation:
        made = self._install(environment)
        return replace(made, variables=without_logins(made.variables), left_out=self._left_out)

    def _install(self, environment: Environment) -> Installation:
        if environment.python is None:
            return self._through_asv(environment)
        content, packages = self._content, self._packages(environment, environment.python, self.workspace.variables)
        variables = {**self.workspace.variables, **environment.variables, **self._asv_variables(environment, content)}
        if self.project.builds and _is_package(self._root):
            variables |= self._through_pip(environment, variables, packages)
        else:
            variables |= self._from_source(environment, packages)
        return Installation(environment.python, packages.added_to(variables), content, packages=packages)

    def _packages(self, environment: Environment, python: str, variables: Mapping[str, str]) -> Packages:
        supplier = Supplier(
            self.project,
            self.revision,
            self.rivals,
            python,
            variables,
            self._checkout,
            self.log,
            self.held,
            lambda doing: self.announce(f"{self.revision.name}: {doing}"),
        )
        if environment.is_given:
            return supplier.leave_as_it_is()
        try:
            return supplier.supply(None if environment.python else environment.package_names)
        except NotInstalled as error:
            message = f"{self.revision.name} asks for other packages than {python} has, and pip {error}; see {self.log}"
            advice = ". To measure in Pythons of your own, name them with --env, or --base-env and --head-env"
            raise BuildError(self.side, message + advice, error.trace) from error

    @property
    def _checkout(self) -> Path:
        # Where asv has it, under ASV_ENV_DIR.
        return self.folder / "project"

    @cached_property
    def _root(self) -> Path:
        return self._checkout / self.project.root.relative_to(top_of(self.project.repo))

    @cached_property
    def _content(self) -> str:
        """Copy the revision, and return what identifies its content."""
        project, top, commit = self.project, top_of(self.project.repo), self.revision.commit
        is_built = bool(self.fill) or project.builds or project.environment_type not in ("host", "existing")
        # Before the copy, as an untracked header may lie anywhere.
        is_built = is_built or (commit is None and self._has_extensions(project.root))
        code = ["."] if is_built else [os.path.relpath(project.root / name, top) for name in project.source_dirs]
        # Untracked files beside the code may be large, and differ between the shards of a run.
        try:
            self._left_out.update(self.fill() if self.fill else copy_tree(top, commit, self._checkout, code))
        except NotFetched as error:
            # As for base, since it is not the change's fault. A history goes on to its next commit.
            raise BuildError("base", str(error)) from error
        has_extensions = self._has_extensions(self._root)
        for name in self._untracked if has_extensions else ():
            if is_leftover(top, name):
                (self._checkout / name).unlink(missing_ok=True)
        content = commit or digest(*(self._checkout / folder for folder in code))
        if is_built or has_extensions:
            add_history(top, commit, self._checkout)
        return content

    def _has_extensions(self, root: Path) -> bool:
        return self.project.builds_extensions and bool(find_extensions(root, self.project.source_dirs))

    @cached_property
    def _untracked(self) -> dict[str, float]:
        """The revision's files that git does not track, with the time of their last change."""
        if self.revision.commit:
            return {}
        top = top_of(self.project.repo)
        names = set(working_files(top, ["."])) - set(working_files(top, ["."], untracked=False))
        return {name: (top / name).lstat().st_mtime for name in names}

    def _from_source(self, environment: Environment, packages: Packages) -> dict[str, str]:
        project, names, python = self.project, self.project.source_dirs, str(environment.python)
        if not (folders := [self._root / name for name in names if (self._root / name).is_dir()]):
            raise BuildError(self.side, f"{self.revision.name} has no files in source_dirs ({', '.join(names)})")
        if python not in self._extended and self._has_extensions(self._root):
            self._build_extensions(python, environment.build_variables, packages)
            self._extended.add(python)
        # Workers write no bytecode, and each would compile the source again. Errors are left to the import.
        self._run([python, "-I", "-S", "-m", "compileall", "-qq", *folders], self.workspace.variables)
        return source_variables(self._root, folder_spellings(project.root), names, project.benchmark_dir)

    def _build_extensions(self, python: str, matrix_variables: Mapping[str, str], packages: Packages) -> None:
        job = Job(
            checkout=self._checkout,
            root=self._root,
            source_dirs=self.project.source_dirs,
            python=python,
            variables=packages.for_build(without_logins(self.workspace.variables)),
            matrix_variables=matrix_variables,
            timeout=self.project.install_timeout,
            log=self.log,
            announce=lambda doing: self.announce(f"{self.revision.name}: {doing}"),
            untracked=self._untracked,
        )
        try:
            build_extensions(job)
        except BuildFailure as failure:
            message = f"the extension of {self.revision.name} does not build ({failure}); see {self.log}"
            # Where base builds, head is to be mended.
            advice = f"; {WITHOUT_BUILDING}" if self.side == "base" else ""
            raise BuildError(self.side, message + advice, failure.output) from failure

    def _through_pip(
        self, environment: Environment, variables: Mapping[str, str], packages: Packages
    ) -> dict[str, str]:
        target = self.folder / "packages"
        if not target.exists():
            for_build = packages.for_build({**self.workspace.variables, **environment.build_variables})
            self._build(str(environment.python), target, for_build)
        names = [module.name for module in pkgutil.iter_modules([str(target)])]
        return installed_variables(target, names, folder_spellings(self.project.root), self.project.benchmark_dir) | {
            PATH_VARIABLE: str(target),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(target), variables.get("PYTHONPATH")])),
            "PATH": os.pathsep.join([str(target / "bin"), variables.get("PATH", os.defpath)]),
        }

    def _build(self, python: str, target: Path, variables: Mapping[str, str]) -> None:
        has_pip = self._run([python, "-m", "pip", "--version"], variables)
        pip = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
        command = [*pip, "install", "--no-deps", "--disable-pip-version-check", "--target", str(target)]
        start = self.log.stat().st_size
        if self._run([*command, self._root, "--no-build-isolation"], variables):
            return
        trace = read_from(self.log, start)
        # Isolation fetches a missing build requirement, but hides the environment's torch, or brings another.
        if not Package(self._root).needs_torch and self._run([*command, self._root], variables):
            return
        message = f"pip cannot build {self.revision.name}{_torch_advice(trace, f'install it in {python}')}"
        raise BuildError(self.side, f"{message}; see {self.log}", trace)

    def _through_asv(self, environment: Environment) -> Installation:
        assert environment.asv_matrix is not None
        content, start = self._content, self.log.stat().st_size
        build = Build(
            environment.name, str(self._checkout), content, dict(self.project.build), self._build_requirements()
        )
        built = build_in(environment.asv_matrix, self._env_dir, build, self.workspace, self.log)
        if isinstance(built, Failed):
            if built.in_project:
                trace = read_from(self.log, start)
                message = f"{self.revision.name} does not build in {environment.name} ({built.reason})"
                message += _torch_advice(trace, "pass `--env host`, which builds against your own")
                raise BuildError(self.side, f"{message}; see {self.log}", trace)
            raise KernelwatchError(f"cannot make the environment {environment.name}: {built.reason}; see {self.log}")
        root, suite = self.project.root, self.project.benchmark_dir
        names = set(project_packages(root, suite)) & set(built.packages)
        proof = installed_variables(self._env_dir, names, folder_spellings(root), suite)
        packages = self._packages(environment, built.python, built.variables)
        return Installation(built.python, packages.added_to(built.variables | proof), content, packages=packages)

    def _build_requirements(self) -> list[str] | None:
        """Those that asv would find beside this revision's configuration. None if that is not in the repository."""
        folder, top = self.project.config.parent.resolve(), top_of(self.project.repo)
        return Package(self._checkout / folder.relative_to(top)).requires if folder.is_relative_to(top) else None

    @cached_property
    def _env_dir(self) -> Path:
        """A folder of environments that lasts from run to run, and that no other side or gate is using."""
        # asv keeps its wheels by commit, whatever commands built them.
        key = os.fsencode(f"{self.project.config}{self.project.build or ''}")
        project = cache_folder("environments", hashlib.sha256(key).hexdigest()[:12])
        project.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            lock = self.held.enter_context((project / f"{self.side}{number}.lock").open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                continue
        return project / f"{self.side}{number}"

    def _asv_variables(self, environment: Environment, content: str) -> dict[str, str]:
        (self.folder / "build-cache").mkdir(exist_ok=True)
        return {
            "ASV": "true",
            "ASV_PROJECT": self.project.name,
            "ASV_CONF_DIR": str(self.project.config.parent),
            "ASV_COMMIT": content,
            "ASV_ENV_NAME": environment.name,
            "ASV_ENV_TYPE": environment.kind,
            "ASV_ENV_DIR": str(self.folder),
            "ASV_BUILD_DIR": str(self._root),
            "ASV_BUILD_CACHE_DIR": str(self.folder / "build-cache"),
        }

    def _run(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> bool:
        seconds = self.project.install_timeout
        with self.log.open("ab") as output:
            try:
                done = subprocess.call(
                    command,
                    cwd=self.folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired as error:
                raise BuildError(self.side, f"building {self.revision.name} took over {seconds:g} s") from error
        return done == 0


def describe_installations(pairs: Sequence[Mapping[str, Installation]]) -> list[str]:
    """Notes for the report. Each pair has base and head."""
    left_out = {name: reason for pair in pairs for one in pair.values() for name, reason in one.left_out.items()}
    notes = (note for pair in pairs for note in describe_packages(pair["base"].packages, pair["head"].packages))
    return [*dict.fromkeys(notes), *describe_left_out(left_out)]


def _torch_advice(trace: str, remedy: str) -> str:
    return f": its build finds no torch, so {remedy}" if "No module named 'torch'" in trace else ""


def _is_package(root: Path) -> bool:
    declaration = root / "pyproject.toml"
    declared = declaration.is_file() and _DECLARES_A_PACKAGE.search(declaration.read_text(errors="replace"))
    return bool(declared) or (root / "setup.py").is_file()
