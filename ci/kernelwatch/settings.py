"""The table `[tool.kernelwatch]` of a project's `pyproject.toml`."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from kernelwatch.errors import KernelwatchError

SLOWDOWN = 0.03
_NEARLY = 0.9


@dataclass(frozen=True)
class Settings:
    slowdown: float = SLOWDOWN
    """The slowdown to catch."""
    budget: float = 60
    """Seconds to spend on added replicates."""
    private_caches: tuple[str, ...] = ()
    """Environment variables that name a cache which the two sides must not share."""
    controls: tuple[str, ...] = ("eager", "inductor")
    """Parameter values under which a benchmark runs none of the project's code."""
    benchmarks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Overrides, by regular expression."""

    def of(self, benchmark: str) -> dict[str, Any]:
        """A benchmark's `slowdown`, and `higher_is_better` if that is set. Of several matches the last wins."""
        found = {"slowdown": self.slowdown}
        for pattern, override in self.benchmarks.items():
            if re.search(pattern, benchmark):
                found |= override
        return found

    def catching(self, slowdown: float | None) -> "Settings":
        """With one slowdown to catch for every benchmark, if one is given."""
        if slowdown is None:
            return self
        overrides = {pattern: {**override, "slowdown": slowdown} for pattern, override in self.benchmarks.items()}
        return replace(self, slowdown=slowdown, benchmarks=overrides)


def read_settings(root: Path) -> Settings:
    """Those of the working tree whose top is `root`."""
    path = root / "pyproject.toml"
    return parse_settings(path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else "", str(path))


def nearest_settings(start: Path) -> Settings:
    """Those of the nearest `pyproject.toml` at or above a folder."""
    root = next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), start)
    return read_settings(root)


def parse_settings(text: str, where: str, is_past: bool = False) -> Settings:
    """In a commit that `is_past`, which nobody can mend, an unknown key is passed over and the others still hold."""
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
        if not is_past:
            _check_table_name(document)
        table = document.get("tool", {}).get("kernelwatch", {})
        checks = {"slowdown": parse_slowdown, "budget": _seconds, "private_caches": _names, "controls": _controls}
        return Settings(**_checked(table, checks | {"benchmarks": partial(_overrides, is_past=is_past)}, is_past))
    except (ValueError, AttributeError, KernelwatchError) as error:
        raise KernelwatchError(f"cannot use [tool.kernelwatch] in {where}: {error}") from error


def parse_slowdown(value: object) -> float:
    """`"3%"` or `0.03`. A bare 3 is refused, as it could mean either 3% or 300%."""
    text = str(value).strip()
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 < share < (math.inf if text.endswith("%") else 1):
            return share
    raise KernelwatchError(f'a slowdown is written as "3%" or as 0.03, not as {value!r}')


def _check_table_name(document: Mapping[str, Any]) -> None:
    """A table under a wrong name would be somebody else's, and its settings lost in silence."""
    inner = [f"{key}.{name}" for key, table in document.items() if isinstance(table, dict) for name in table]
    for name in [*document, *inner]:
        is_near = get_close_matches(name.lower(), ["tool.kernelwatch"], cutoff=_NEARLY) or name == "kernelwatch"
        if is_near and name != "tool.kernelwatch":
            raise ValueError(f"[{name}] looks like a misspelling of it")


def _checked(table: object, checks: Mapping[str, Callable[[Any], Any]], is_past: bool) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"expected a table with {', '.join(checks)}, not {table!r}")
    if (unknown := [key for key in table if key not in checks]) and not is_past:
        raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(checks)}")
    return {key: checks[key](value) for key, value in table.items() if key in checks}


def _overrides(table: object, is_past: bool) -> dict[str, dict[str, Any]]:
    if not isinstance(table, dict):
        raise ValueError(f"benchmarks must be a table whose keys are regular expressions, not {table!r}")
    for pattern in table:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    checks = {"slowdown": parse_slowdown, "higher_is_better": _flag}
    return {pattern: _checked(override, checks, is_past) for pattern, override in table.items()}


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"budget must be a number of seconds, not {value!r}")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"higher_is_better must be true or false, not {value!r}")
    return value


def _names(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and all(isinstance(name, str) and name.isidentifier() for name in value)):
        raise ValueError(f"private_caches must list names of environment variables, not {value!r}")
    return tuple(value)


def _controls(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        raise ValueError(f'controls must list parameter values, such as ["eager"], not {value!r}')
    return tuple(value)
