"""The packages that a project's benchmarks need, besides kernelwatch."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kernelwatch.adoption.extensions import is_plain_requirement
from kernelwatch.adoption.plan import Plan
from kernelwatch.adoption.survey.imports import DISTRIBUTIONS
from kernelwatch.adoption.survey.modules import is_installed
from kernelwatch.project import Project

_MAKERS = {"rattler": ["py-rattler", "pyyaml"], "uv": ["uv"]}
"""What asv needs to make each type of environment."""


def known_requirements(project: Project, root: Path, plan: Plan) -> list[str]:
    """Those that the project declares, and those whose names are well known."""
    modules = set(plan.imports)
    if any("pytest" in command.words[:3] for command in plan.commands):
        modules |= {"pytest", "pytest_benchmark"}
    found = [DISTRIBUTIONS[name] for name in sorted(modules & DISTRIBUTIONS.keys())]
    if needs_dependencies(project, plan):
        found += _dependencies(root)
    if any(step[0] == "cmake" for step in plan.build):
        found.append("cmake")
    return found + _MAKERS.get(project.environment_type, [])


def needs_dependencies(project: Project, plan: Plan) -> bool:
    """asv installs the project, with its dependencies, only in an environment that it makes."""
    return bool(plan.commands) or project.environment_type in ("host", "existing")


def guessed_requirements(plan: Plan) -> list[str]:
    """The installed packages that provide the benchmarks' other imports."""
    others = sorted(plan.imports - DISTRIBUTIONS.keys())
    providers = metadata.packages_distributions() if others else {}
    return [one for name in others for one in providers.get(name, [])[:1]]


def advice(project: Project, plan: Plan) -> Iterator[str]:
    if project.environment_type in ("conda", "mamba"):
        yield 'the GPU runner needs conda on its path; with environment_type "rattler" it would need nothing'
    if missing := sorted(name for name in plan.imports if not is_installed(name.partition(".")[0])):
        names = ", ".join(DISTRIBUTIONS.get(name, name) for name in missing)
        yield f"the benchmarks need what this Python lacks: {names}"


def _dependencies(root: Path) -> list[str]:
    """The project is not installed, so nothing else brings them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        declared = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig", "replace"))["project"]["dependencies"]
        return [one for one in declared if isinstance(one, str) and is_plain_requirement(one)]
    return []
