"""Adds the files that a repository needs for kernelwatch, and overwrites none."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernelwatch.adoption import extensions, pyproject, requirements
from kernelwatch.adoption.config import new_config, with_plugin
from kernelwatch.adoption.declared_install import lists_in_force
from kernelwatch.adoption.origins import installed_version
from kernelwatch.adoption.plan import Plan, make_plan
from kernelwatch.adoption.pythons import choose_pythons
from kernelwatch.adoption.setup_action import login_advice, missing_pythons, plan_steps
from kernelwatch.adoption.survey.asv_suite import Suite
from kernelwatch.adoption.survey.repository import survey
from kernelwatch.adoption.upgrade import offer_upgrade
from kernelwatch.adoption.workflows import DAILY, HISTORY, SETUP, render, workflow_files
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git, git
from kernelwatch.project import PLUGIN, Project, assumed_project, configs_below, configs_in, read_project
from kernelwatch.results.atomic import replacing

Say = Callable[[str], None]


def set_up(root: Path, requirement: list[str], say: Say) -> Plan:
    """`root` is the top of a git repository, and `requirement` is what its runners give to pip."""
    configured = _own_project(root)
    found = survey(root)
    plan = make_plan(root, found, configured)
    for note in plan.notes:
        say(note)
    if plan.pyproject is not None:
        pyproject.write(root / "pyproject.toml", plan.pyproject)
        say("added the commands to pyproject.toml")
        _warn_if_ignored(root, "pyproject.toml", say)

    if configured:
        say(_add_plugin(configured.config, os.path.relpath(configured.config, root)))
        project = configured
    else:
        project = _add_config(root, found.suite, say) if plan.uses_asv else assumed_project(root)
        if not _is_ignored(root, ".asv/results"):
            _ignore(root, ".asv/", say)
    if project.environment_type == "existing":
        say('asv cannot measure commits in an "existing" environment; for the history, make it "host"')

    # The environments that asv creates have neither kernelwatch nor torch.
    is_host = project.environment_type in ("host", "existing")
    if is_host:
        plan.imports |= found.suite.imports
    toolchain = list(filter(installed_version, ("torch", "triton"))) if is_host else []
    if plan.uses_asv:
        _fill_suite(root, project, "kernel_example.py" if "torch" in toolchain else "plain_example.py", say)

    for_extensions = extensions.build_requirements(extensions.packages_to_build(project))
    pythons = choose_pythons(project, bool(plan.commands))
    known = [*toolchain, *requirements.known_requirements(project, root, plan), *for_extensions, *pythons.requirements]
    lists = lists_in_force(project) if requirements.needs_dependencies(project, plan) else None
    steps = plan_steps(root, known, requirements.guessed_requirements(plan), pythons, lists)
    files = workflow_files(_main_branch(root), requirement, steps.suite, diff=plan.uses_asv, runner=steps.runner)
    had_setup = os.path.lexists(root / SETUP)
    upgrade_advice = offer_upgrade(root, files, _main_branch(root))
    if os.path.lexists(root / HISTORY):
        # Its schedule comes with the upgrade's patch, or the user has done away with it.
        del files[DAILY]
    for name, text in files.items():
        _add(root, root / name, text, say)
    for line in upgrade_advice:
        say(line)
    for line in () if had_setup else (*steps.advice, *login_advice(files[SETUP])):
        say(f"{SETUP}: {line}")
    if (root / SETUP).is_file() and (missing := missing_pythons((root / SETUP).read_text(errors="replace"), pythons)):
        say(
            f"{SETUP}: asv asks for Python {', '.join(missing)}; add a `setup-python` step before the one that is there"
        )
    for line in (*pythons.advice, *extensions.advice(project, bool(plan.build)), *requirements.advice(project, plan)):
        say(line)
    return plan


def _add(root: Path, path: Path, text: str, say: Say) -> None:
    name = os.path.relpath(path, root)
    if os.path.lexists(path):
        say(f"kept {name}")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    say(f"wrote {name}")
    _warn_if_ignored(root, name, say)


def _warn_if_ignored(root: Path, name: str, say: Say) -> None:
    if _is_ignored(root, name):
        say(f"git ignores {name}; commit it with `git add --force`")


def _ignore(root: Path, pattern: str, say: Say) -> None:
    with (root / ".gitignore").open("a", encoding="utf-8") as ignored:
        ignored.write(f"\n{pattern}\n" if ignored.tell() else f"{pattern}\n")
    say(f"added {pattern} to .gitignore")


def _add_config(root: Path, suite: Suite, say: Say) -> Project:
    _add(root, root / "asv.conf.json", new_config(root, str(suite.folder) if suite.folder else None), say)
    for package in suite.packages[1:]:
        _add(root, root / package / "__init__.py", "", say)
    return read_project(root / "asv.conf.json")


def _fill_suite(root: Path, project: Project, example: str, say: Say) -> None:
    """Adds the example to a suite that has no code."""
    folder = project.benchmark_dir
    _add(root, folder / "__init__.py", "", say)
    has_modules = any(path.stat().st_size for path in folder.rglob("*.py") if path.name != "__init__.py")
    if not has_modules and b"def " not in (folder / "__init__.py").read_bytes():
        _add(root, folder / "example.py", render(example), say)


def _own_project(root: Path) -> Project | None:
    """The one configured in `root` or just below it. A configuration above it belongs to another repository."""
    found = configs_in(root) or configs_below(root)
    if len(found) > 1 and found[0].parent != root:
        raise KernelwatchError(f"{found[0]} and {found[1]} are both asv configurations, and the workflows need one")
    return read_project(found[0]) if found else None


def _add_plugin(config: Path, name: str) -> str:
    """Returns what to tell the user. The file keeps its encoding and its mode."""
    content = config.read_bytes()
    encoding = json.detect_encoding(content)
    text = content.decode(encoding)
    extended = with_plugin(text)
    if extended == text:
        return f"kept {name}"
    if extended is None:
        return f'kept {name}; add "{PLUGIN}" to its plugins by hand'
    with replacing(config.resolve()) as draft:
        draft.write_bytes(extended.encode(encoding))
        shutil.copymode(config, draft)
    return f"added the plugin to {name}; it names a machine after its hardware, unless asv is given --machine"


def _is_ignored(root: Path, name: str) -> bool:
    with suppress(KernelwatchError):
        # check-ignore refuses to run with literal pathspecs.
        return bool(git(root, "check-ignore", "--", name, variables={"GIT_LITERAL_PATHSPECS": "0"}))
    return False


def _main_branch(root: Path) -> str:
    remote = ask_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    usual = ask_git(root, "for-each-ref", "--format=%(refname:short)", "refs/heads/main", "refs/heads/master").split()
    current = ask_git(root, "symbolic-ref", "--short", "HEAD")
    return next(name for name in (remote, *usual, current, "main") if name)
