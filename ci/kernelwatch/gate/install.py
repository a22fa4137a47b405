"""Puts one revision's code where a Python will find it: on its path, beside it through pip, or in it through asv."""

import fcntl
import hashlib
import itertools
import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.asv_build import Build, Failed, build_in
from kernelwatch.gate.checkout import add_history, copy_tree, digest
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.matrix import Environment
from kernelwatch.gate.workspace import Workspace
from kernelwatch.portable.cache import cache_folder
from kernelwatch.portable.children import PATH_VARIABLE
from kernelwatch.portable.origin import installed_variables, project_packages, source_variables
from kernelwatch.project import Project

_DECLARES_A_PACKAGE = re.compile(r"^\[(build-system|project)\]", re.MULTILINE)


class BuildError(KernelwatchError):
    """The environment is sound, but this revision does not build in it."""

    def __init__(self, side: str, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.side, self.trace = side, trace


@dataclass(frozen=True)
class Installation:
    python: str
    variables: Mapping[str, str]
    content: str
    """The commit, or a digest of the working tree."""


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

    def install(self, environment: Environment) -> Installation:
        if environment.python is None:
            return self._through_asv(environment)
        content = self._content
        variables = {**self.workspace.variables, **environment.variables, **self._asv_variables(environment, content)}
        if self.project.builds and _is_package(self._root):
            return Installation(environment.python, variables | self._through_pip(environment, variables), content)
        return Installation(environment.python, variables | self._from_source(environment.python), content)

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
        is_built = project.builds or project.environment_type not in ("host", "existing")
        code = ["."] if is_built else [os.path.relpath(project.root / name, top) for name in project.source_dirs]
        # Untracked files beside the code may be large, and differ between the shards of a run.
        copy_tree(top, commit, self._checkout, untracked_in=code)
        content = commit or digest(*(self._checkout / folder for folder in code))
        if is_built:
            add_history(top, commit, self._checkout)
        return content

    def _from_source(self, python: str) -> dict[str, str]:
        project, names = self.project, self.project.source_dirs
        if not (folders := [self._root / name for name in names if (self._root / name).is_dir()]):
            raise BuildError(self.side, f"{self.revision.name} has no files in source_dirs ({', '.join(names)})")
        # Workers write no bytecode, and each would compile the source again. Errors are left to the import.
        self._run([python, "-I", "-S", "-m", "compileall", "-qq", *folders], self.workspace.variables)
        return source_variables(self._root, project.root, names, project.benchmark_dir)

    def _through_pip(self, environment: Environment, variables: Mapping[str, str]) -> dict[str, str]:
        target = self.folder / "packages"
        if not target.exists():
            self._build(str(environment.python), target, {**self.workspace.variables, **environment.build_variables})
        packages = [module.name for module in pkgutil.iter_modules([str(target)])]
        return installed_variables(target, packages, self.project.root, self.project.benchmark_dir) | {
            PATH_VARIABLE: str(target),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(target), variables.get("PYTHONPATH")])),
            "PATH": os.pathsep.join([str(target / "bin"), variables.get("PATH", os.defpath)]),
        }

    def _build(self, python: str, target: Path, variables: Mapping[str, str]) -> None:
        has_pip = self._run([python, "-m", "pip", "--version"], variables)
        pip = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
        command = [*pip, "install", "--no-deps", "--disable-pip-version-check", "--target", str(target)]
        # An extension must be built against the environment's own torch, so isolation is the second resort.
        for options in (["--no-build-isolation"], []):
            start = self.log.stat().st_size
            if self._run([*command, self._root, *options], variables):
                return
        message = f"pip cannot build {self.revision.name}; see {self.log}"
        raise BuildError(self.side, message, read_from(self.log, start))

    def _through_asv(self, environment: Environment) -> Installation:
        assert environment.asv_matrix is not None
        content, start = self._content, self.log.stat().st_size
        build = Build(environment.name, str(self._checkout), content, dict(self.project.build))
        built = build_in(environment.asv_matrix, self._env_dir, build, self.workspace, self.log)
        if isinstance(built, Failed):
            if built.in_project:
                message = f"{self.revision.name} does not build in {environment.name} ({built.reason}); see {self.log}"
                raise BuildError(self.side, message, read_from(self.log, start))
            raise KernelwatchError(f"cannot make the environment {environment.name}: {built.reason}; see {self.log}")
        root, suite = self.project.root, self.project.benchmark_dir
        packages = set(project_packages(root, suite)) & set(built.packages)
        proof = installed_variables(self._env_dir, packages, root, suite)
        return Installation(built.python, built.variables | proof, content)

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


def _is_package(root: Path) -> bool:
    declaration = root / "pyproject.toml"
    declared = declaration.is_file() and _DECLARES_A_PACKAGE.search(declaration.read_text(errors="replace"))
    return bool(declared) or (root / "setup.py").is_file()
