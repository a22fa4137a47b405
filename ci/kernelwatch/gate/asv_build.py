"""Has asv list its environments, or make one and install a copy of the project in it, as `asv run` would.

That takes a process of its own in the configuration's folder, as asv and its plugins rely on the current folder and on
global state.
"""

import importlib.util
import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kernelwatch.asv_internals import Config, EnvironmentUnavailable, get_environments, log, plugin_manager, util
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.gate.extensions.detect import Package
from kernelwatch.gate.workspace import Workspace
from kernelwatch.project import BUILD_KEYS, MATRIX_KEYS

_PROBE = """
import json, os, pkgutil, site, sys
packages = [module.name for module in pkgutil.iter_modules(site.getsitepackages())]
with open(sys.argv[1], "w") as file:
    json.dump({"python": sys.executable, "variables": dict(os.environ), "packages": packages}, file)
"""
_OTHER_WAYS = "or pass `--env virtualenv`, or `--env PYTHON` for a Python that has the project's requirements"


class AsvMatrix(Struct, frozen=True):
    """What asv needs to list a project's environments."""

    config: str
    settings: dict[str, Any]
    """The keys of `asv.conf.json` that define the matrix."""
    spec: str | None
    """As asv's `--environment` takes it."""


class Build(Struct):
    environment: str
    source: str
    commit: str
    settings: dict[str, Any]
    """The keys of `asv.conf.json` that define the build."""
    requires: list[str] | None
    """The revision's own build requirements, where asv would install the working tree's."""


class Entry(Struct):
    python: str
    packages: dict[str, str]
    variables: dict[str, str]


class Listed(Struct, tag=True):
    entries: dict[str, Entry]
    unavailable: list[str]
    """asv's reasons for the entries that it cannot make here."""


class Built(Struct, tag=True):
    python: str
    variables: dict[str, str]
    packages: list[str]


class Failed(Struct, tag=True):
    reason: str
    in_project: bool = False
    """Whether the environment was made, and the project did not build in it."""


class _Request(Struct):
    matrix: AsvMatrix
    env_dir: str
    answer_file: str
    build: Build | None


def list_environments(matrix: AsvMatrix, workspace: Workspace, log_file: Path) -> Listed | Failed:
    answer = _ask(matrix, workspace.folder, None, workspace, log_file)
    assert not isinstance(answer, Built)
    return answer


def build_in(matrix: AsvMatrix, env_dir: Path, build: Build, workspace: Workspace, log_file: Path) -> Built | Failed:
    answer = _ask(matrix, env_dir, build, workspace, log_file)
    assert not isinstance(answer, Listed)
    return answer


def _ask(
    matrix: AsvMatrix, env_dir: Path, build: Build | None, workspace: Workspace, log_file: Path
) -> Listed | Built | Failed:
    answer_file = workspace.folder / "answer.json"
    request = _Request(matrix, str(env_dir), str(answer_file), build)
    # asv limits the time of each step itself.
    with log_file.open("ab") as output:
        status = subprocess.call(
            [sys.executable, "-B", "-P", "-m", __name__, json.dumps(msgspec.to_builtins(request))],
            cwd=Path(matrix.config).parent,
            env=workspace.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    if status:
        raise KernelwatchError(f"asv ended while it made an environment; see {log_file}")
    answer: Listed | Built | Failed = msgspec.convert(json.loads(answer_file.read_bytes()), Listed | Built | Failed)
    return answer


@dataclass(frozen=True)
class _Copy:
    """Stands in for asv's repository, which cannot check out a working tree."""

    source: str

    def checkout(self, path: str, _commit: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(self.source, path, symlinks=True)

    def get_decorated_hash(self, commit: str, length: int) -> str:
        return commit[:length]


def _answer(request: _Request) -> Listed | Built | Failed:
    spec, build = request.matrix.spec, request.build
    in_project, kind = False, ""
    try:
        conf = _configure(request)
        kind = (spec or conf.environment_type).partition(":")[0].partition("-")[0]
        environments, unavailable = _environments(conf, spec)
        if build is None:
            if not environments and (remedy := _remedy(kind)):
                return Failed(remedy)
            return Listed({name: _entry(one) for name, one in environments.items()}, unavailable)
        _create(environments[build.environment], build)
        in_project = True
        return _install(conf, environments[build.environment], build, request.answer_file)
    except util.ProcessError as error:
        lines = f"{error.stdout or ''}\n{error.stderr or ''}".strip().splitlines() or [str(error)]
        reason = lines[-1].strip()
    except (Exception, EnvironmentUnavailable) as error:
        reason = one_line(error)
    return Failed(reason, in_project=True) if in_project else Failed(_remedy(kind) or reason)


def _configure(request: _Request) -> Any:
    conf, defaults = Config.load(request.matrix.config), Config()
    settings = request.matrix.settings | (request.build.settings if request.build else {})
    for key in (*MATRIX_KEYS, *BUILD_KEYS):
        setattr(conf, key, settings.get(key, getattr(defaults, key)))
    conf.env_dir, conf.environment_type = request.env_dir, conf.environment_type or "virtualenv"
    for plugin in conf.plugins:
        plugin_manager.import_plugin(plugin)
    return conf


def _environments(conf: Any, spec: str | None) -> tuple[dict[str, Any], list[str]]:
    """By name; and the warnings with which asv passes over those that it cannot make."""
    warnings = BufferingHandler(sys.maxsize)
    logging.getLogger().addHandler(warnings)
    environments = {one.name: one for one in get_environments(conf, spec and [spec])}
    reasons = list(dict.fromkeys(record.getMessage().strip() for record in warnings.buffer))
    # With a spec, asv goes through the configuration's own entries too.
    return environments, [] if spec and environments else reasons


def _entry(environment: Any) -> Entry:
    # A package that asv needs anyway leaves the matrix's requirements, and so the environment's name.
    needed_anyway = {name: version for name, version in environment._base_requirements.items() if version}
    packages = {name: str(version) for name, version in (needed_anyway | environment.requirements).items()}
    return Entry(str(environment.python), packages, environment.env_vars)


def _create(environment: Any, build: Build) -> None:
    needed = environment._base_requirements
    if build.requires is not None:
        for name in (f"pip+{one}" for one in Package(Path.cwd()).requires if one not in build.requires):
            needed.pop(name, None)
        for name in (f"pip+{one}" for one in build.requires):
            needed.setdefault(name, "")
    # asv would keep an environment that it made with others.
    record, text = Path(environment._path, "kernelwatch-requirements.json"), json.dumps(needed, sort_keys=True)
    if not record.exists() or record.read_text() != text:
        shutil.rmtree(environment._path, ignore_errors=True)
    environment.create()
    record.write_text(text)


def _install(conf: Any, environment: Any, build: Build, answer_file: str) -> Built:
    environment.install_project(conf, _Copy(build.source), build.commit)
    # asv leaves these out when the commit is already installed, and the two sides must not differ in that.
    build_dir = os.path.join(environment._build_root, conf.repo_subdir).rstrip("/")
    environment._set_build_dirs(build_dir, environment._cache.get_cache_dir(build.commit))
    # A type of environment may start its Python in any way, so ask the Python itself.
    environment.run(["-c", _PROBE, answer_file], env=os.environ | environment.env_vars)
    return msgspec.convert(json.loads(Path(answer_file).read_bytes()), Built)


def _remedy(kind: str) -> str:
    """Empty unless the tool that makes this type of environment is missing."""
    rattler = "`pip install py-rattler pyyaml`"
    if kind == "conda" and not (shutil.which("conda") or os.environ.get("CONDA_EXE")):
        return f"conda is not installed. Put it on the PATH; or {rattler} and pass `--env rattler`; {_OTHER_WAYS}"
    if kind == "mamba":
        return f"this asv has rattler in place of mamba. Run {rattler} and pass `--env rattler`; {_OTHER_WAYS}"
    if kind == "rattler" and not all(map(importlib.util.find_spec, ("rattler", "yaml"))):
        return f"rattler is not installed. Run {rattler}; {_OTHER_WAYS}"
    if kind == "uv" and not shutil.which("uv"):
        return f"uv is not installed. Run `pip install uv`; {_OTHER_WAYS}"
    return ""


if __name__ == "__main__":
    log.enable(verbose=False)
    asked = msgspec.convert(json.loads(sys.argv[1]), _Request)
    Path(asked.answer_file).write_text(json.dumps(msgspec.to_builtins(_answer(asked))))
