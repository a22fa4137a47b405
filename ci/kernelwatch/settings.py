"""The table `[tool.kernelwatch]` of a project's `pyproject.toml`."""

import math
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from kernelwatch.command import Command, Words, lies_within, split_words
from kernelwatch.errors import KernelwatchError
from kernelwatch.series import is_memory, timed_name

SLOWDOWN, MEMORY_GROWTH = 0.03, 0.01
_SHARES = {"slowdown": "a slowdown", "memory": "a growth in memory"}
_MISSPELLING_SIMILARITY = 0.9
_VariableName = Annotated[str, msgspec.Meta(pattern=r"^[^\W\d]\w*\Z")]


class Override(TypedDict, total=False):
    slowdown: float
    memory: float
    higher_is_better: bool


class BenchmarkSettings(TypedDict):
    slowdown: float
    higher_is_better: NotRequired[bool]


@dataclass(frozen=True)
class Settings:
    slowdown: float = SLOWDOWN
    """The slowdown to catch."""
    memory: float = MEMORY_GROWTH
    """The growth in a call's peak GPU memory that fails."""
    budget: Annotated[float, msgspec.Meta(ge=0)] = 60
    """Seconds to spend on added replicates."""
    counter_budget: Annotated[float, msgspec.Meta(ge=0)] = 30
    """Seconds to spend at most on the hardware counters of what is slower; 0 collects none."""
    private_caches: tuple[_VariableName, ...] = ()
    """Environment variables that name a cache which the two sides must not share."""
    controls: tuple[str, ...] = ("eager", "inductor")
    """Parameter values under which a benchmark runs none of the project's code."""
    benchmarks: Mapping[str, Override] = field(default_factory=dict)
    """Overrides, by regular expression."""
    commands: tuple[Command, ...] = ()
    """Those that run the project's own benchmarks."""
    build: tuple[Words, ...] = ()
    """The steps that build what the commands run."""
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 600
    """Seconds that a command may run without reaching a timing or its end."""
    source_dirs: tuple[str, ...] = ()
    """The folders that go on a command's import path."""
    paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By glob, the regular expressions of the benchmarks that CI times when such a file changes."""

    def of(self, benchmark: str) -> BenchmarkSettings:
        """Of several overrides that match, the last wins. A memory series' `slowdown` is the setting `memory`."""
        found: Override = {"slowdown": self.slowdown, "memory": self.memory}
        for pattern, override in self.benchmarks.items():
            if re.search(pattern, benchmark) or (is_memory(benchmark) and re.search(pattern, timed_name(benchmark))):
                found.update(override)
        if is_memory(benchmark):
            return {"slowdown": found["memory"]}
        if "higher_is_better" in found:
            return {"slowdown": found["slowdown"], "higher_is_better": found["higher_is_better"]}
        return {"slowdown": found["slowdown"]}

    def has_own_slowdown(self, benchmark: str) -> bool:
        if is_memory(benchmark):
            return True
        return any("slowdown" in one and re.search(pattern, benchmark) for pattern, one in self.benchmarks.items())

    def catching(self, slowdown: float | None) -> "Settings":
        """These settings with `slowdown`, if it is given, in place of every benchmark's own."""
        if slowdown is None:
            return self
        overrides = {pattern: override | {"slowdown": slowdown} for pattern, override in self.benchmarks.items()}
        return replace(self, slowdown=slowdown, benchmarks=overrides)


def read_settings(root: Path) -> Settings:
    """Those of the working tree whose top is `root`."""
    path = root / "pyproject.toml"
    return parse_settings(path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else "", str(path))


def settings_at_hand(root: Path) -> Settings:
    """As `read_settings`, for the commands. A file without any may be broken, as that of an old commit can be."""
    try:
        return read_settings(root)
    except KernelwatchError:
        if re.search(rb"(?s)kernelwatch.*commands", (root / "pyproject.toml").read_bytes()):
            raise
        return Settings()


def nearest_settings(start: Path) -> Settings:
    """Those of the nearest `pyproject.toml` at or above a folder."""
    root = next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), start)
    return read_settings(root)


def parse_settings(text: str, where: str, is_past: bool = False) -> Settings:
    """Unknown keys are errors, except in a commit that `is_past`, which nobody can mend."""
    try:
        document = tomllib.loads(text)
        if not is_past:
            _check_table_name(document)
        table = _parse_table(document.get("tool", {}).get("kernelwatch", {}), Settings, is_past)
        table["benchmarks"] = _parse_overrides(table.get("benchmarks", {}), is_past)
        commands = tuple(dict.fromkeys(_parse_command(one, is_past) for one in _pop_list(table, "commands")))
        build = tuple(map(split_words, _pop_list(table, "build")))
        settings = replace(msgspec.convert(table, Settings), commands=commands, build=build)
        if not all(map(lies_within, settings.source_dirs)):
            raise ValueError(f"source_dirs must list folders inside the project, not {list(settings.source_dirs)}")
        _check_paths(settings.paths)
        return settings
    except (ValueError, msgspec.ValidationError, AttributeError, KernelwatchError) as error:
        raise KernelwatchError(f"cannot use [tool.kernelwatch] in {where}: {error}") from error


def parse_slowdown(value: object, what: str = "a slowdown") -> float:
    """`"3%"` or `0.03`. A bare 3 is refused, as it could mean either 3% or 300%."""
    text = str(value).strip()
    with suppress(ValueError):
        number = float(text.removesuffix("%"))
        if text.endswith("%") and 0 < number < math.inf:
            return number / 100
        if 0 < number < 1:
            return number
    raise KernelwatchError(f'{what} is written as "3%" or as 0.03, not as {value!r}')


def check_keys(table: Iterable[str], known: Collection[str], where: str = "") -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}{where}; the keys are {', '.join(known)}")


def _check_table_name(document: Mapping[str, Any]) -> None:
    """A misspelt table would be taken for another tool's, and its settings ignored."""
    inner = [f"{key}.{name}" for key, table in document.items() if isinstance(table, dict) for name in table]
    for name in [*document, *inner]:
        is_near = get_close_matches(name.lower(), ["tool.kernelwatch"], cutoff=_MISSPELLING_SIMILARITY)
        if name == "kernelwatch" or (is_near and name != "tool.kernelwatch"):
            raise ValueError(f"[{name}] looks like a misspelling of it")


def _parse_table(table: object, record: type, is_past: bool) -> dict[str, Any]:
    """Checks the keys and parses the percentages. The other values are left to msgspec."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table with {', '.join(record.__annotations__)}, not {table!r}")
    if not is_past:
        check_keys(table, record.__annotations__)
    return {key: parse_slowdown(value, _SHARES[key]) if key in _SHARES else value for key, value in table.items()}


def _pop_list(table: dict[str, Any], key: str) -> list[object]:
    value = table.pop(key, [])
    if not isinstance(value, list):
        raise ValueError(f"{key} must be a list of commands, such as [{value!r}]")
    return value


def _parse_command(given: object, is_past: bool) -> Command:
    if not isinstance(given, dict):
        return Command(split_words(given))
    if not is_past:
        check_keys(given, ("run", "name", "folder"), " in a command")
    if "run" not in given:
        raise ValueError(f"the command {given!r} lacks the key run")
    return Command(split_words(given["run"]), str(given.get("name", "")), str(given.get("folder", ".")))


def _check_paths(paths: Mapping[str, tuple[str, ...]]) -> None:
    for glob, patterns in paths.items():
        if not (glob and glob.isprintable() and lies_within(glob)) or glob.startswith("!"):
            raise ValueError(f'the keys of paths are globs inside the project, such as "docs/**", unlike {glob!r}')
        for pattern in patterns:
            try:
                re.compile(pattern)
                re.compile(any_of([pattern]))
            except re.error as error:
                raise ValueError(f"paths takes regular expressions, unlike {pattern!r}: {error}") from error


def any_of(patterns: Iterable[str]) -> str:
    """One regular expression for several."""
    return "|".join(f"(?:{pattern})" for pattern in patterns)


def _parse_overrides(table: object, is_past: bool) -> dict[str, dict[str, Any]]:
    if not isinstance(table, dict):
        raise ValueError(f"benchmarks must be a table whose keys are regular expressions, not {table!r}")
    for pattern in table:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return {pattern: _parse_table(override, Override, is_past) for pattern, override in table.items()}
