"""What the runners install, besides kernelwatch, to run a project's benchmarks."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kernelwatch.adoption.extensions import is_plain_requirement, name_of
from kernelwatch.adoption.plan import Plan
from kernelwatch.adoption.survey.imports import DISTRIBUTIONS
from kernelwatch.adoption.survey.modules import is_installed


def installed_versions(*names: str) -> dict[str, str]:
    """Without a local label such as `+cu128`, which PyPI does not have."""
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name).partition("+")[0]
    return versions


def pinned(requirements: Iterable[str]) -> list[str]:
    """Each package once, at the version that is installed here if one is."""
    found: dict[str, str] = {}
    for requirement in requirements:
        name = name_of(requirement)
        version = None if "@" in requirement else installed_versions(name).get(name)
        extras = re.match(r"\s*(\[.*?\])?", requirement.removeprefix(name))
        pin = f"{name}{extras[0].strip() if extras else ''}=={version}" if version else requirement
        found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), pin)
    return list(found.values())


def benchmark_requirements(root: Path, plan: Plan) -> list[str]:
    modules = set(plan.imports)
    if any("pytest" in command.words[:3] for command in plan.commands):
        modules |= {"pytest", "pytest_benchmark"}
    found = [DISTRIBUTIONS[name] for name in sorted(modules & DISTRIBUTIONS.keys())]
    if modules:
        found += _dependencies(root)
    if others := sorted(modules - DISTRIBUTIONS.keys()):
        providers = metadata.packages_distributions()
        found += [one for name in others for one in providers.get(name, [])[:1] if _is_from_an_index(one)]
    if any(step[0] == "cmake" for step in plan.build):
        found.append("cmake")
    return found


def advice(plan: Plan) -> Iterator[str]:
    if missing := sorted(name for name in plan.imports if not is_installed(name.partition(".")[0])):
        names = ", ".join(DISTRIBUTIONS.get(name, name) for name in missing)
        yield f"the benchmarks need what this Python lacks: {names}"


def _dependencies(root: Path) -> list[str]:
    """The project is not installed, so nothing else brings them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        declared = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig", "replace"))["project"]["dependencies"]
        return [one for one in declared if isinstance(one, str) and is_plain_requirement(one)]
    return []


def _is_from_an_index(name: str) -> bool:
    """On a public index, the name of a package that came from elsewhere may be somebody else's."""
    return metadata.distribution(name).read_text("direct_url.json") is None
