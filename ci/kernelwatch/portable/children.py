"""Hands a side's import path on to a child process that is given an environment of its own."""

from __future__ import annotations

import functools
import os
from typing import Any

REPORTS_VARIABLE = "KERNELWATCH_CHILDREN"
"""Names the folder in which a worker's children say what they ran and imported."""
PATH_VARIABLE = "KERNELWATCH_PATH"
"""Holds the folders that must lead PYTHONPATH."""
PACKAGES_VARIABLE = "KERNELWATCH_PACKAGES"
"""Holds the names under which the project's code is imported."""
# A benchmark may clear or edit its own environment.
_AT_START = dict(os.environ)


def patch_subprocess(subprocess: Any) -> None:
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_on_this_side(self: Any, args: Any, *others: Any, **options: Any) -> None:
        if options.get("env") is not None or os.environ.get("PYTHONPATH") != _AT_START.get("PYTHONPATH"):
            options["env"] = _for_this_side(options.get("env"))
        _report(args, options.get("cwd"))
        start(self, args, *others, **options)

    subprocess.Popen.__init__ = start_on_this_side
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        setattr(os, name, _patched_exec(getattr(os, name)))
    system = os.system

    def system_on_this_side(command: Any) -> int:
        _report(command, None)
        return system(command)

    os.system = system_on_this_side


def report_scripts() -> None:
    """A file that is run by its path leaves no module behind to be checked."""
    import importlib.util
    import runpy

    run_path, find_spec = runpy.run_path, importlib.util.spec_from_file_location

    def run_reported(path_name: Any, *others: Any, **options: Any) -> Any:
        _report([os.path.abspath(path_name)], None)
        return run_path(path_name, *others, **options)

    def find_reported(name: str, location: Any = None, **options: Any) -> Any:
        if location is not None:
            _report([os.path.abspath(location)], None)
        return find_spec(name, location, **options)

    runpy.run_path, importlib.util.spec_from_file_location = run_reported, find_reported


def _patched_exec(execute: Any) -> Any:
    @functools.wraps(execute)
    def execute_on_this_side(path: Any, argv: Any, env: Any, **options: Any) -> Any:
        _report(argv, None)
        return execute(path, argv, _for_this_side(env), **options)

    return execute_on_this_side


def _for_this_side(env: Any) -> dict[str, str]:
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if env is None else env).items()}
    ours = _AT_START.get(PATH_VARIABLE, "").split(os.pathsep)
    path = [folder for folder in (*ours, *given.get("PYTHONPATH", "").split(os.pathsep)) if folder]
    marks = {name: value for name, value in {**_AT_START, **os.environ}.items() if name.startswith("KERNELWATCH_")}
    return {**marks, **given, "PYTHONPATH": os.pathsep.join(dict.fromkeys(path))}


def _report(command: Any, cwd: Any) -> None:
    if not os.path.isdir(folder := os.environ.get(REPORTS_VARIABLE, "")):
        return
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    if isinstance(words, (list, tuple)):
        line = b"\0".join(map(os.fsencode, [os.path.abspath(cwd or "."), *words]))
        with open(os.path.join(folder, f"{os.getpid()}.commands"), "ab") as report:
            report.write(line.hex().encode() + b"\n")
