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
from collections.abc import Mapping
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from kernelwatch.asv_internals import Config, EnvironmentUnavailable, get_environments, log, plugin_manager, util
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.gate.workspace import Workspace
from kernelwatch.project import BUILD_KEYS, MATRIX_KEYS

_PROBE = """
import json, os, pkgutil, site, sys
packages = [module.name for module in pkgutil.iter_modules(site.getsitepackages())]
with open(sys.argv[1], "w") as file:
    json.dump({"python": sys.executable, "variables": dict(os.environ), "packages": packages}, file)
"""
_OTHER_WAYS = "or pass `--env virtualenv`, or `--env PYTHON` for a Python that has the project's requirements"


def ask_asv(order: Mapping[str, Any], workspace: Workspace, log_file: Path) -> dict[str, Any]:
    """`order` holds the arguments of `_answer`."""
    answer = workspace.folder / "answer.json"
    command = [sys.executable, "-B", "-P", "-m", __name__, json.dumps({**order, "answer": str(answer)})]
    # asv limits the time of each step itself.
    with log_file.open("ab") as output:
        place = {"cwd": Path(order["config"]).parent, "env": workspace.variables}
        if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **place):  # type: ignore[arg-type]
            raise KernelwatchError(f"asv ended while it made an environment; see {log_file}")
    return dict(json.loads(answer.read_bytes()))


@dataclass(frozen=True)
class _Copy:
    """Stands in for asv's repository, which cannot check out a working tree."""

    source: str

    def checkout(self, path: str, _commit: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(self.source, path, symlinks=True)

    def get_decorated_hash(self, commit: str, length: int) -> str:
        return commit[:length]


def _answer(
    config: str,
    matrix: Mapping[str, Any],
    spec: str | None,
    slot: str,
    answer: str,
    name: str = "",
    source: str = "",
    commit: str = "",
    build: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Without a `name`, all `names`. An `error` comes with whether it was the `project` that caused it."""
    project, kind = False, ""
    try:
        conf = _configure(config, {**matrix, **build}, slot)
        kind = (spec or conf.environment_type).partition(":")[0].partition("-")[0]
        environments, unavailable = _environments(conf, spec)
        if not name and not environments and (remedy := _remedy(kind)):
            return {"error": remedy, "project": False}
        if not name:
            return {"names": list(environments), "unavailable": unavailable}
        environments[name].create()
        project = True
        return _install(conf, environments[name], source, commit, answer)
    except util.ProcessError as error:
        lines = f"{error.stdout or ''}\n{error.stderr or ''}".strip().splitlines() or [str(error)]
        reason = lines[-1].strip()
    except (Exception, EnvironmentUnavailable) as error:
        reason = one_line(error)
    return {"error": reason if project else _remedy(kind) or reason, "project": project}


def _configure(config: str, settings: Mapping[str, Any], slot: str) -> Any:
    conf, defaults = Config.load(config), Config()
    for key in (*MATRIX_KEYS, *BUILD_KEYS):
        setattr(conf, key, settings.get(key, getattr(defaults, key)))
    conf.env_dir, conf.environment_type = slot, conf.environment_type or "virtualenv"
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


def _install(conf: Any, environment: Any, source: str, commit: str, answer: str) -> dict[str, Any]:
    environment.install_project(conf, _Copy(source), commit)
    # asv leaves these out when the commit is already installed, and the two sides must not differ in that.
    build_dir = os.path.join(environment._build_root, conf.repo_subdir).rstrip("/")
    environment._set_build_dirs(build_dir, environment._cache.get_cache_dir(commit))
    # A type of environment may start its Python in any way, so ask the Python itself.
    environment.run(["-c", _PROBE, answer], env=os.environ | environment.env_vars)
    return dict(json.loads(Path(answer).read_bytes()))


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
    order = json.loads(sys.argv[1])
    Path(order["answer"]).write_text(json.dumps(_answer(**order)))
