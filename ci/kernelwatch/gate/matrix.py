"""The environments that a run gates: every entry of asv's matrix, and those that the change takes out of it."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

from kernelwatch.asv_internals import get_env_name, iter_matrix, util
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.gate.asv_build import AsvMatrix, Failed, list_environments
from kernelwatch.gate.workspace import Workspace
from kernelwatch.project import Project

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Environment:
    name: str
    kind: str = ""
    """`host` or `existing`, if it has a `python`."""
    python: str | None = None
    """None if asv is to make it."""
    variables: Mapping[str, str] = field(default_factory=dict)
    build_variables: Mapping[str, str] = field(default_factory=dict)
    asv_matrix: AsvMatrix | None = None
    """If asv is to make it: where asv finds it again."""
    is_new: bool = False
    """Whether base's matrix lacks it."""
    is_dropped: bool = False
    """Whether only base's matrix has it."""


@dataclass(frozen=True)
class Matrix:
    environments: list[Environment]
    unavailable: list[str] = field(default_factory=list)
    """asv's reasons for the entries that it cannot make here."""


def read_matrix(project: Project, on_base: Project | None, spec: str | None, workspace: Workspace, log: Path) -> Matrix:
    """`spec` is a Python, the name of an entry, or what asv's `--environment` takes."""
    now = _expand(project, spec, workspace, log)
    if on_base is None or on_base.matrix == project.matrix:
        environments = now.environments
    else:
        try:
            before = _expand(replace(project, matrix=on_base.matrix), spec, workspace, log).environments
        except KernelwatchError:  # A change must be able to mend a broken matrix.
            before = []
        old, new = ({one.name for one in listed} for listed in (before, now.environments))
        environments = [replace(one, is_new=one.name not in old) for one in now.environments]
        environments += [replace(one, is_dropped=True) for one in before if one.name not in new]
    if not environments:
        reason = now.unavailable[-1] if now.unavailable else "the matrix has no such entry"
        raise KernelwatchError(f"cannot make the environment {spec or project.environment_type!r}: {reason}")
    return Matrix(environments, now.unavailable)


def _expand(project: Project, spec: str | None, workspace: Workspace, log: Path) -> Matrix:
    kind = (spec or project.environment_type).partition(":")[0]
    if kind.startswith(("host-", "existing-")):
        entries = _in_one_python(project, kind.partition("-")[0], sys.executable, kind.partition("-")[0])
        return Matrix([one for one in entries if one.name == spec])
    if python := interpreter(spec or project.environment_type):
        label = spec or project.environment_type
        return Matrix(_in_one_python(project, "host" if kind == "host" else "existing", python, label))
    matrix = AsvMatrix(str(project.config), dict(project.matrix), spec)
    listed = list_environments(matrix, workspace, log)
    if isinstance(listed, Failed):
        raise KernelwatchError(f"cannot make the environment {spec or kind!r}: {listed.reason}")
    return Matrix([Environment(name, asv_matrix=matrix) for name in listed.names], listed.unavailable)


def _in_one_python(project: Project, kind: str, python: str, label: str) -> list[Environment]:
    """Nothing is installed there, so entries differ only in their variables."""
    conf = SimpleNamespace(**{"matrix": {}, "include": [], "exclude": [], **project.matrix})
    try:
        entries = list(iter_matrix(project.environment_type, [_VERSION], conf))
    except (util.UserError, TypeError, ValueError, AttributeError) as error:
        raise KernelwatchError(f"cannot use the matrix in {project.config}: {one_line(error)}") from error
    found = {}
    for entry in entries or [{}]:
        tagged = {(tag, name): str(value) for (tag, name), value in entry.items() if tag in ("env", "env_nobuild")}
        name = get_env_name(kind, _VERSION, {}, tagged)
        if kind == "existing":
            name = name.replace(f"-py{_VERSION}", "", 1) if tagged else label
        variables = {variable: value for (_, variable), value in tagged.items()}
        built_with = {variable: value for (tag, variable), value in tagged.items() if tag == "env"}
        found[name] = Environment(name, kind, python, variables, built_with)
    return list(found.values())


def interpreter(spec: str) -> str | None:
    """None if the environment is one for asv to make."""
    kind, _, detail = spec.partition(":")
    if kind == "host" or spec in ("existing", "existing:same"):
        return sys.executable
    given = detail if kind == "existing" else spec
    if kind != "existing" and (detail or not ("/" in spec or spec.startswith(("python", "pypy")))):
        return None
    path = Path(given).expanduser()
    if found := shutil.which(path / "bin/python" if "/" in given and path.is_dir() else os.path.expanduser(given)):
        # Not resolved: a virtual environment's Python is a link to another.
        return os.path.abspath(found)
    raise KernelwatchError(f"{given} is neither a Python nor the folder of an environment")
