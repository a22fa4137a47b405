"""Decides what to set up from what a survey found, and finds the words for both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.adoption.pyproject import own_table, table_of, with_table
from kernelwatch.adoption.survey.findings import Findings, LeftOut
from kernelwatch.adoption.survey.repository import Survey
from kernelwatch.command import Command, Words
from kernelwatch.project import Project
from kernelwatch.report.text import counted
from kernelwatch.settings import read_settings

_MOST_NAMED = 5


@dataclass
class Plan:
    uses_asv: bool
    commands: list[Command] = field(default_factory=list)
    """Those that the project will have, old or new. Likewise `build`."""
    build: list[Words] = field(default_factory=list)
    pyproject: bytes | None = None
    """Its new content, if it changes."""
    imports: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def make_plan(root: Path, found: Survey, project: Project | None) -> Plan:
    """`project` is that of an `asv.conf.json` which is there already."""
    path = root / "pyproject.toml"
    table = own_table(path)
    plan = Plan(uses_asv=bool(project or found.suite.folder or not (found.has_benchmarks or table.get("commands"))))
    kinds = [kind for kind in found.kinds if kind.commands]
    if table:
        settings = read_settings(root)
        plan.commands, plan.build = list(settings.commands), list(settings.build)

    if "commands" in table:
        unused, reason = kinds, "pyproject.toml has its commands already"
    elif project:
        unused, reason = kinds, f"{project.config.name} has its suite already"
    elif kinds and found.setup_imports and not _builds_without_isolation(root):
        unused = kinds
        reason = (
            f"with a pyproject.toml, pip would run setup.py in isolation, without {min(found.setup_imports)}. "
            "If you install with --no-build-isolation, create an empty pyproject.toml and run init again"
        )
    else:
        unused = [kind for kind in kinds if kind.build and "build" in table and kind.build != plan.build]
        reason = "pyproject.toml has other build steps"
        _add_commands(plan, path, [kind for kind in kinds if kind not in unused], "build" in table)

    present = {command.words for command in plan.commands}
    for kind in kinds:
        if any(command.words in present for command in kind.commands):
            plan.imports |= kind.imports
    for kind in unused:
        if others := [command.text for command in kind.commands if command.words not in present]:
            plan.notes.append(f"found {kind.summary}; did not add {_listed(others)}, as {reason}")
    plan.notes += _suite_notes(root, found, project)
    plan.notes += _left_out_notes([one for one in found.left_out if not _is_covered(one, plan, root, project)])
    return plan


def _add_commands(plan: Plan, path: Path, kinds: Sequence[Findings], has_build: bool) -> None:
    if not kinds:
        return
    plan.commands = [command for kind in kinds for command in kind.commands]
    build = [] if has_build else [step for kind in kinds for step in kind.build]
    plan.build += build
    plan.pyproject = with_table(path, table_of(plan.commands, build))
    plan.notes += [f"found {kind.summary}: {_listed([one.text for one in kind.commands])}" for kind in kinds]


def _builds_without_isolation(root: Path) -> bool:
    """By its own instructions."""
    guides = [path for pattern in ("README*", "INSTALL*") for path in root.glob(pattern) if path.is_file()]
    return any(b"--no-build-isolation" in path.read_bytes() for path in guides)


def _suite_notes(root: Path, found: Survey, project: Project | None) -> Iterator[str]:
    if not found.suite.folder:
        return
    if not project:
        yield f"found {counted(len(found.suite.files), 'file')} of benchmarks for asv in {found.suite.folder}"
    elif not any((root / path).resolve().is_relative_to(project.benchmark_dir) for path in found.suite.files):
        yield f"the benchmarks in {found.suite.folder} are not run, as benchmark_dir in {project.config.name} differs"


def _is_covered(one: LeftOut, plan: Plan, root: Path, project: Project | None) -> bool:
    """Whether the user has seen to it."""
    if project and (root / one.path).resolve().is_relative_to(project.benchmark_dir):
        return True
    return any(str(one.path) in command.words for command in plan.commands)


def _left_out_notes(left_out: Sequence[LeftOut]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for one in left_out:
        by_reason[one.reason].append(str(one.path))
    for reason, paths in by_reason.items():
        yield f"left out {_listed(paths)}: {reason}"


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
