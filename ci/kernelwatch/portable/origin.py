"""Make a process import one commit's code, and have it prove that it did.

An installed copy of the project, or the working tree itself, would otherwise be measured on both sides in silence.
"""

from __future__ import annotations

import functools
import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.portable.children import PACKAGES_VARIABLE, PATH_VARIABLE, REPORTS_VARIABLE

_VARIABLE = "KERNELWATCH_ORIGIN"
_HARNESS = ("kernelwatch", "asv_runner", "pympler", "sitecustomize")
# What lies in these serves the suite, or is somebody else's. It is not the code under test.
AUXILIARY = ("asv_bench", "bench", "benchmarks", "test", "tests", "examples", "docs", "third_party", "vendor")
_INSTALLED = ("/site-packages/", "/dist-packages/")
_DEEPEST_PACKAGE = 3
# The ways in which a command line keeps PYTHONPATH from a Python.
_EVASION = re.compile(
    r"\b(python|pypy)[\d.]*['\"]?( -[XW] \S+| -[a-bd-ln-zA-Z]+)* -[a-bd-ln-zA-V]*[IE]"
    r"|\benv (-i|-|--ignore-environment) |(-u ?|--unset[= ]|\bunset )PYTHONPATH|\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)"
)
_RUNNER = re.compile(r"(python|pypy)[\d.]*|(ba|da|z)?sh|env|exec|source|torchrun")
_FIND = """
import importlib.util, sys
for name in filter(str.isidentifier, sys.argv[1:]):
    spec = name != "__main__" and importlib.util.find_spec(name)
    if spec and spec.has_location:
        print(spec.origin)
"""
_SCRIPTS = ("__main__", "__mp_main__")
_proved: dict[str, set[tuple[str, str]]] = {}
"""By what was expected of them: the modules, with their files, that need no second look."""


class _Expected(NamedTuple):
    """Where a process's code must come from. It travels as JSON in an environment variable."""

    roots: list[str]
    packages: list[str]
    working_trees: list[str]
    """On a cluster's node there are two: its copy, and the original."""
    suite: str
    advice: str
    """What the error tells the user to do."""


def source_variables(checkout: Path, trees: Sequence[Path], folders: Sequence[str], suite: Path) -> dict[str, str]:
    """The variables that point a new process at the code in these folders of `checkout`.

    `trees` are the paths of the working tree, starting with the one at hand.
    """
    roots, working_tree = [(checkout / folder).resolve() for folder in folders], trees[0]
    offered = pkgutil.iter_modules([*map(str, roots), *(str(working_tree / folder) for folder in folders)])
    packages = [*(module.name for module in offered), *project_packages(working_tree, suite)]
    # An optional extension that failed to build is listed too, and must not come from an installed copy.
    listings = (listing for root in roots for listing in root.glob("*.egg-info/top_level.txt"))
    packages += [name for listing in listings for name in listing.read_text().split() if name not in AUXILIARY]
    advice = "the setting source_dirs must name the folder that holds it, and the suite must leave sys.path alone"
    path = os.pathsep.join(filter(None, [*map(str, roots), os.environ.get("PYTHONPATH")]))
    own = os.pathsep.join(map(str, roots))
    return {"PYTHONPATH": path, PATH_VARIABLE: own, **_variables(roots, packages, trees, suite, advice)}


def installed_variables(root: Path, packages: Iterable[str], trees: Sequence[Path], suite: Path) -> dict[str, str]:
    """The variables for a process that must find these packages where they were installed, under `root`."""
    return _variables([root], packages, trees, suite, "the suite must leave it to the environment to find it")


def with_suite(variables: Mapping[str, str], suite: Path) -> dict[str, str]:
    """The same variables, for a process that runs this copy of the suite."""
    if _VARIABLE not in variables:
        return dict(variables)
    expected = _Expected(*json.loads(variables[_VARIABLE]))
    return {**variables, _VARIABLE: json.dumps(expected._replace(suite=str(suite)))}


def with_root(variables: Mapping[str, str], root: Path) -> dict[str, str]:
    """The same variables, with one more folder whose code is the commit's, even if it lies in the working tree."""
    expected = _Expected(*json.loads(variables[_VARIABLE]))
    return {**variables, _VARIABLE: json.dumps(expected._replace(roots=[*expected.roots, str(root)]))}


def project_packages(folder: Path, suite: Path, depth: int = _DEEPEST_PACKAGE) -> Iterator[str]:
    """The names under which a tree's code would be imported once it is installed."""
    for module in pkgutil.iter_modules([str(folder)]):
        if (module.ispkg or folder.name == "src") and module.name not in AUXILIARY and folder / module.name != suite:
            yield module.name
    for inner in folder.glob("[!.]*/") if depth > 1 else ():
        is_package = (inner / "__init__.py").exists()
        if inner.is_dir() and not (inner.name in AUXILIARY or is_environment(inner) or is_package):
            yield from project_packages(inner, suite, depth - 1)


def prove_origin() -> None:
    """Raise if any of the project's code, here or in a child process that has ended, is not the measured commit's."""
    if _VARIABLE in os.environ:
        files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
        found = {(name, file) for name, file in files if isinstance(file, str) and name not in _SCRIPTS}
        proved = _proved.setdefault(os.environ[_VARIABLE], set())
        _Origin().check_modules(sorted(found - proved))
        proved |= found
        prove_children()


def prove_children() -> None:
    """Check only the child processes since the last check. That costs nothing if there were none."""
    folder = os.environ.get(REPORTS_VARIABLE)
    if not folder or _VARIABLE not in os.environ:
        return
    for report in sorted(Path(folder).iterdir()):
        origin, content = _Origin(), report.read_bytes()
        report.unlink()
        if report.suffix == ".modules":
            words = os.fsdecode(content).split("\0")
            origin.check_modules(zip(words[::2], words[1::2]), " in a child process")
        else:
            for line in content.split():
                cwd, *command = os.fsdecode(bytes.fromhex(line.decode())).split("\0")
                origin.check_command(command, cwd)


class _Origin:
    def __init__(self) -> None:
        self._expected = expected = _Expected(*json.loads(os.environ[_VARIABLE]))
        self._allowed, self._tree = _prefixes([*expected.roots, expected.suite]), _prefixes(expected.working_trees)
        self._exempt = (*_HARNESS, os.path.basename(expected.suite))
        self._standard = _prefixes([os.path.dirname(os.__file__)])
        # A hidden folder in the working tree is most often a cache of generated modules.
        starts = (".", *(f"{name}/" for name in AUXILIARY))
        self._aside = tuple(prefix + start for prefix in self._tree for start in starts)

    def check_modules(self, files: Iterable[tuple[str, object]], where: str = "") -> None:
        for name, file in files:
            package = name.partition(".")[0]
            if not isinstance(file, str) or not os.path.isabs(file) or package in self._exempt:
                continue
            file = os.path.normpath(file)
            if file.startswith(self._allowed) or self._is_standard(file):
                continue
            is_projects = package in self._expected.packages and package != "__main__"
            if is_projects or self._lies_in_working_tree(file):
                raise KernelwatchError(
                    f"{name} was imported{where} from {file}, not from the commit being measured; "
                    f"{self._expected.advice}"
                )

    def check_command(self, command: Sequence[str], cwd: str) -> None:
        line = " ".join(command)
        for file in (os.path.normpath(os.path.join(cwd, program)) for program in _programs(command)):
            if self._lies_in_working_tree(file) and os.path.isfile(file):
                raise KernelwatchError(
                    f"the benchmark ran {file}, which is not from the commit being measured; "
                    "that commit's files are in the folder that ASV_BUILD_DIR names"
                )
        if (evasion := _EVASION.search(line)) and (copy := _other_copy()):
            raise KernelwatchError(
                f"a child process was started with {evasion[0].strip()!r}, so it would import {copy}, "
                "which is not from the commit being measured; it must keep its PYTHONPATH"
            )

    def other_copy(self) -> str:
        """Where a Python that ignores PYTHONPATH finds the project, unless that is this side's own installation."""
        found = subprocess.check_output([sys.executable, "-I", "-c", _FIND, *self._expected.packages], text=True)
        others = (file for file in found.splitlines() if not self._is_standard(file))
        return next((file for file in others if not file.startswith(self._allowed)), "")

    def _is_standard(self, file: str) -> bool:
        return file.startswith(self._standard) and not _is_installed(file)

    def _lies_in_working_tree(self, file: str) -> bool:
        is_aside = file.startswith(self._aside + self._allowed)
        return file.startswith(self._tree) and not is_aside and not _is_installed(file)


def _programs(command: Sequence[str]) -> Iterator[str]:
    """The files that a command runs, as against those that it is given as data."""
    words = list(command)
    if len(words) == 1 and not os.path.exists(words[0]):
        with suppress(ValueError):
            words = shlex.split(words[0])
    runner = ""
    for before, word in zip(["&&", *words], words):
        if before == "-c" and runner.endswith("sh"):
            yield from _programs([word])
        elif (before in ("&&", "||", ";", "|") and "/" in word) or (runner and not word.startswith("-")):
            yield word
        if not word.startswith("-"):
            runner = word if _RUNNER.fullmatch(os.path.basename(word)) else ""


@functools.lru_cache(maxsize=None)
def _other_copy() -> str:
    return _Origin().other_copy()


def _is_installed(file: str) -> bool:
    """As a package, or as a program of an environment."""
    folder = Path(file).parent
    return any(part in file for part in _INSTALLED) or (folder.name == "bin" and is_environment(folder.parent))


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _variables(
    roots: list[Path], packages: Iterable[str], trees: Sequence[Path], suite: Path, advice: str
) -> dict[str, str]:
    expected = _Expected(list(map(str, roots)), sorted(set(packages)), list(map(str, trees)), str(suite), advice)
    return {_VARIABLE: json.dumps(expected), PACKAGES_VARIABLE: " ".join(expected.packages)}


def _prefixes(folders: list[str]) -> tuple[str, ...]:
    return tuple(os.path.join(spelling, "") for folder in folders for spelling in (folder, os.path.realpath(folder)))
