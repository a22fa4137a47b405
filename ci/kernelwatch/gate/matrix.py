"""The environments that a run gates: every entry of asv's matrix, and those that the change takes out of it."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from kernelwatch.asv_internals import get_env_name, iter_matrix, util
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.gate.asv_build import AsvMatrix, Entry, Failed, list_environments
from kernelwatch.gate.edits import project_on
from kernelwatch.gate.git import Revision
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
    is_given: bool = False
    """Whether the user has named its Python, which then runs as it is."""
    entry: Entry | None = None
    """If asv is to make it: what the matrix asks for."""
    replaces: "Environment | None" = None
    """Base's entry, if the change gives it another Python or other packages."""

    @property
    def package_names(self) -> set[str]:
        return {canonicalize_name(name.removeprefix("pip+")) for name in (self.entry.packages if self.entry else ())}


class MatrixChange(NamedTuple):
    on_base: Project | None
    """None if base has the working tree's configuration, or none."""
    head: Revision


@dataclass(frozen=True)
class Matrix:
    environments: list[Environment]
    unavailable: list[str] = field(default_factory=list)
    """asv's reasons for the entries that it cannot make here."""


def read_matrix(
    project: Project, change: MatrixChange | None, spec: str | None, workspace: Workspace, log: Path
) -> Matrix:
    """`spec` is a Python, the name of an entry, or what asv's `--environment` takes."""
    on_base = change.on_base if change else None
    if change and _is_made_by_asv(project, spec):
        if spec and spec.startswith(f"{project.environment_type}-"):
            # Base's matrix may have this entry under another name.
            whole = read_matrix(project, change, None, workspace, log)
            if named := [one for one in whole.environments if one.name == spec]:
                return Matrix(named)
        project, on_base = _own_matrices(project, change)
    now = _expand(project, spec, workspace, log)
    if on_base is not None and on_base.matrix != project.matrix:
        try:
            before = _expand(replace(project, matrix=on_base.matrix), spec, workspace, log)
        except KernelwatchError:  # A change must be able to mend a broken matrix.
            before = Matrix([])
        now = Matrix(_changed(before.environments, now.environments), [*before.unavailable, *now.unavailable])
    if not now.environments:
        reason = now.unavailable[-1] if now.unavailable else "the matrix has no such entry"
        raise KernelwatchError(f"cannot make the environment {spec or project.environment_type!r}: {reason}")
    return now


def matrix_at(project: Project, revision: Revision) -> dict[str, Any]:
    """The working tree's `matrix`, with the versions that a revision gives its packages.

    The rest stays, as the suite is the working tree's too.
    """
    then = project_on(project, revision) or project
    now, old = (_by_kind(one.matrix.get("matrix")) for one in (project, then))
    packages = {name: old.get("req", {}).get(name, versions) for name, versions in now.get("req", {}).items()}
    return now | {"req": packages} if packages else now


def _by_kind(matrix: object) -> dict[str, Any]:
    """An older form of the matrix has only packages."""
    if not isinstance(matrix, dict) or not matrix:
        return {}
    return matrix if matrix.keys() & {"req", "env", "env_nobuild"} else {"req": matrix}


def _is_made_by_asv(project: Project, spec: str | None) -> bool:
    chosen = spec or project.environment_type
    return not chosen.startswith(("host-", "existing-")) and interpreter(chosen) is None


def _own_matrices(project: Project, change: MatrixChange) -> tuple[Project, Project | None]:
    """Head's, and base's if that differs. Head need not be what is checked out."""
    on_base, on_head = change.on_base or project, project_on(project, change.head) or project
    if on_head.matrix == project.matrix:
        return project, on_base
    if on_head.matrix != on_base.matrix:
        return replace(project, matrix=on_head.matrix), on_base
    return replace(project, matrix={**project.matrix, "matrix": matrix_at(project, change.head)}), None


def _changed(before: list[Environment], after: list[Environment]) -> list[Environment]:
    """An entry that goes, and the most similar one that comes with the same variables, are one entry's upgrade."""
    old, new = ([(one.name, one.entry) for one in listed] for listed in (before, after))
    dropped, found = [one for one in before if (one.name, one.entry) not in new], []
    for one in after:
        if (one.name, one.entry) in old:
            found.append(one)
        elif similar := [other for other in dropped if _likeness(one, other)]:
            dropped.remove(former := max(similar, key=partial(_likeness, one)))
            found.append(replace(one, replaces=former))
        else:
            found.append(replace(one, is_new=True))
    return found + [replace(one, is_dropped=True) for one in dropped]


def _likeness(one: Environment, other: Environment) -> int:
    if one.entry is None or other.entry is None or one.entry.variables != other.entry.variables:
        return 0
    return 1 + (one.entry.python == other.entry.python) + len(one.entry.packages.items() & other.entry.packages.items())


def _expand(project: Project, spec: str | None, workspace: Workspace, log: Path) -> Matrix:
    kind = (spec or project.environment_type).partition(":")[0]
    if kind.startswith(("host-", "existing-")):
        entries = _in_one_python(project, kind.partition("-")[0], sys.executable, kind.partition("-")[0])
        return Matrix([one for one in entries if one.name == spec])
    if python := interpreter(spec or project.environment_type):
        label = spec or project.environment_type
        entries = _in_one_python(project, "host" if kind == "host" else "existing", python, label)
        return Matrix([replace(one, is_given=spec is not None and kind != "host") for one in entries])
    matrix = AsvMatrix(str(project.config), dict(project.matrix), spec)
    listed = list_environments(matrix, workspace, log)
    if isinstance(listed, Failed):
        raise KernelwatchError(f"cannot make the environment {spec or kind!r}: {listed.reason}")
    environments = [Environment(name, asv_matrix=matrix, entry=entry) for name, entry in listed.entries.items()]
    return Matrix(environments, listed.unavailable)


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


def absolute_spec(spec: str) -> str:
    """An `--env` that means the same from any folder."""
    kind = "existing:" if spec.startswith("existing:") else ""
    given = spec.removeprefix(kind)
    return kind + os.path.abspath(given) if "/" in given and os.path.exists(given) else spec
