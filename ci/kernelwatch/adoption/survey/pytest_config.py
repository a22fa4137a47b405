"""The part of pytest's configuration that decides whether benchmarks are collected and timed."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from kernelwatch.adoption.survey.tree import TOP, Tree

# In pytest's order of precedence.
_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


@dataclass(frozen=True)
class PytestConfig:
    folder: PurePosixPath
    values: Mapping[str, Any]

    def collects_file(self, path: PurePosixPath) -> bool:
        return any(path.match(pattern) for pattern in self._words("python_files", "test_*.py *_test.py") if pattern)

    def collects_function(self, name: str) -> bool:
        return _matches(name, self._words("python_functions", "test"))

    def collects_class(self, name: str) -> bool:
        return _matches(name, self._words("python_classes", "Test"))

    def overrides(self) -> tuple[list[str], set[str]]:
        """The options that undo what `addopts` does to benchmarks, and the plugins that `addopts` needs."""
        options = " ".join(self._words("addopts", ""))
        words, plugins = [], set()
        if re.search(r"(^| )-p ?no:benchmark\b", options):
            words += ["-p", "benchmark"]
        if re.search(r"--benchmark-disable( |$)", options):
            words.append("--benchmark-enable")
        if re.search(r"(^| )(-n|--numprocesses|--dist)", options):
            words.append("-n0")
            plugins.add("xdist")
        if re.search(r"(^| )--cov", options):
            # Tracing slows the code, and the benchmarks alone would not reach --cov-fail-under.
            words.append("--no-cov")
            plugins.add("pytest_cov")
        for flag in ("-m", "-k"):
            if re.search(rf"(^| ){flag}((?! -).)*(bench|perf|slow)", options):
                words += [flag, ""]
        return words, plugins

    def _words(self, key: str, default: str) -> list[str]:
        value = self.values.get(key, default)
        if isinstance(value, list):
            return list(map(str, value))
        with suppress(ValueError):
            return shlex.split(str(value))
        return []


def config_above(tree: Tree, path: PurePosixPath) -> PytestConfig:
    for folder in path.parents:
        for name in _FILES:
            if tree.has(folder / name) and (values := _read(name, tree.text(folder / name))) is not None:
                return PytestConfig(folder, values)
    return PytestConfig(TOP, {})


def _read(name: str, text: str) -> Mapping[str, Any] | None:
    """None if the file does not configure pytest. A broken one is for pytest to report."""
    with suppress(tomllib.TOMLDecodeError, configparser.Error, KeyError, TypeError, ValueError):
        if name == "pyproject.toml":
            table = dict(tomllib.loads(text)["tool"]["pytest"])
            return dict(table.get("ini_options", table))
        if name.endswith(".toml"):
            return dict(tomllib.loads(text)["pytest"])
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text)
        return dict(parser["tool:pytest" if name == "setup.cfg" else "pytest"])
    return {} if "pytest." in name else None


def _matches(name: str, patterns: list[str]) -> bool:
    return any(name.startswith(pattern) or fnmatchcase(name, pattern) for pattern in patterns)
