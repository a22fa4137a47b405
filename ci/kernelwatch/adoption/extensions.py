"""What a project with a compiled extension needs: the requirements of its build, and a word on what is missing."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata

from kernelwatch.gate.extensions.detect import Package, find_extensions, has_sources
from kernelwatch.project import Project

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_PROGRAMS = ("ninja", "cmake")
_GUIDE = "kernelwatch's docs/how-to/benchmark-an-extension.md"


def packages_to_build(project: Project) -> list[Package]:
    is_ours_to_build = project.builds_extensions and project.environment_type in ("host", "existing")
    return list(find_extensions(project.root, project.source_dirs)) if is_ours_to_build else []


def build_requirements(packages: Sequence[Package]) -> list[str]:
    """The arguments of `pip install`. The build is not isolated, so nothing else installs them."""
    found = []
    for package in packages:
        # Without ninja, torch compiles one file at a time.
        found += [*package.requires, *(["setuptools"] if package.backend is None else []), "ninja"]
        found += ["cmake"] if (package.folder / "CMakeLists.txt").is_file() else []
    return list(filter(is_plain_requirement, dict.fromkeys(found)))


def is_plain_requirement(text: str) -> bool:
    """It goes into a workflow, where GitHub would expand an expression."""
    return bool(_NAME.match(text)) and text.isprintable() and "${{" not in text


def name_of(requirement: str) -> str:
    return str(_NAME.findall(requirement)[0])


def advice(project: Project, has_build_steps: bool) -> Iterator[str]:
    if packages := packages_to_build(project):
        yield f"found a compiled extension; each commit's is built once, and the runners need its compilers ({_GUIDE})"
        if missing := [name_of(one) for one in build_requirements(packages) if _is_missing(one)]:
            yield f"its build may need what this Python lacks: pip install {' '.join(dict.fromkeys(missing))}"
    elif project.environment_type not in ("host", "existing"):
        if Package(project.root).needs_torch and "build_command" not in project.build:
            yield 'asv builds in isolation, where the extension finds no torch; make environment_type "host"'
    elif project.builds_extensions and not has_build_steps and _has_cmake_sources(project):
        yield f"CMakeLists.txt is not built, as no setup.py or pyproject.toml calls it; {_GUIDE} shows how"


def _has_cmake_sources(project: Project) -> bool:
    return (project.root / "CMakeLists.txt").is_file() and has_sources(project.root)


def _is_missing(requirement: str) -> bool:
    name = name_of(requirement)
    with suppress(metadata.PackageNotFoundError):
        return not metadata.version(name)
    # One with a marker may be for another platform, and setuptools has taken over from wheel.
    return ";" not in requirement and name != "wheel" and not (name in _PROGRAMS and shutil.which(name))
