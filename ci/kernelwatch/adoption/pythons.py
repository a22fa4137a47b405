"""The Pythons that the runners need: kernelwatch's own, and those that the project asks for."""

import re
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from kernelwatch.project import Project

_OLDEST_OWN, _OLDEST_MEASURED, _NEWEST_TRIED = 11, 8, 20
_NAME = re.compile(r"(pypy)?3\.(\d+)t?")
_BRING_THEIR_OWN = ("conda", "mamba", "rattler")


@dataclass(frozen=True)
class Pythons:
    own: str = "3.12"
    """Runs kernelwatch, and a `host` environment."""
    for_asv: tuple[str, ...] = ()
    """The others from which asv makes environments."""
    for_commands: str = ""
    """If the project rules out any that kernelwatch runs on."""
    advice: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    """What asv needs to make environments of them."""


def choose_pythons(project: Project, has_commands: bool) -> Pythons:
    """This Python is preferred, as the versions of packages are taken from it."""
    allowed, asked = _required_python(project.root), _asked_of_asv(project)
    is_host = project.environment_type in ("host", "existing")
    newer = range(sys.version_info.minor, _NEWEST_TRIED + 1)
    older = range(sys.version_info.minor - 1, _OLDEST_MEASURED - 1, -1)
    fitting = [f"3.{minor}" for minor in (*newer, *older) if _allows(allowed, minor)]
    preferred = [name for name in (*(asked if is_host else ()), *fitting) if _runs_kernelwatch(name)]
    own = next(iter(preferred), f"3.{sys.version_info.minor}")
    too_new = "" if preferred else next(iter(fitting), "")

    advice = []
    usable = [name for name in asked if (match := _NAME.fullmatch(name)) and int(match[2]) >= _OLDEST_MEASURED]
    if others := [name for name in asked if name not in usable]:
        advice.append(f"the runners get no Python {', '.join(others)}; name a version from 3.8 on, such as 3.12")
    if is_host and (others := [name for name in usable if name != own]):
        advice.append(
            f"a {project.environment_type} environment is the Python that runs kernelwatch, {own} on the runners; "
            f'to measure in {", ".join(others)} too, make environment_type "virtualenv"'
        )
    if too_new and project.uses_asv and (is_host or not asked):
        advice.append(
            f"the project requires Python {allowed} and kernelwatch 3.{_OLDEST_OWN} or later; in {project.config.name} "
            f'set "environment_type": "virtualenv" and "pythons": ["{too_new}"], and give the runners that Python'
        )
    needs_none = is_host or project.environment_type in _BRING_THEIR_OWN
    for_asv = () if needs_none else tuple(name for name in usable if name != own)
    # The latest virtualenv refuses these.
    has_old = project.environment_type == "virtualenv" and any(name.endswith(("3.8", "3.9")) for name in for_asv)
    return Pythons(own, for_asv, too_new if has_commands else "", tuple(advice), ("virtualenv<21",) if has_old else ())


def _asked_of_asv(project: Project) -> list[str]:
    pythons, included = project.matrix.get("pythons") or [], project.matrix.get("include") or []
    names = [*pythons] if isinstance(pythons, list) else [pythons]
    names += [entry["python"] for entry in included if isinstance(entry, dict) and "python" in entry]
    return list(dict.fromkeys(map(str, names)))


def _required_python(root: Path) -> SpecifierSet:
    with suppress(OSError, ValueError, KeyError, TypeError):
        text = (root / "pyproject.toml").read_text("utf-8-sig", "replace")
        return SpecifierSet(tomllib.loads(text)["project"]["requires-python"])
    for path in filter(Path.is_file, (root / "setup.py", root / "setup.cfg")):
        if found := re.search(r"""python_requires\s*=\s*["']?([<>=!~][^"'\n]*)""", path.read_text(errors="replace")):
            with suppress(ValueError):
                return SpecifierSet(found[1])
    return SpecifierSet()


def _allows(allowed: SpecifierSet, minor: int) -> bool:
    return any(f"3.{minor}.{patch}" in allowed for patch in range(30))


def _runs_kernelwatch(name: str) -> bool:
    match = _NAME.fullmatch(name)
    return bool(match and not match[1] and int(match[2]) >= _OLDEST_OWN)
