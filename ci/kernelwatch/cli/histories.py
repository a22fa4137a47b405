"""Finds the history that a command is to read."""

from pathlib import Path

from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.project import NoProject, Project, find_project
from kernelwatch.results.history import History, read_history


def open_history(source: Path | None) -> tuple[History, Project | None]:
    """The results in SOURCE, and their project if there is one at hand: it stores them, or holds their commits."""
    folder, projects = find_results(source)
    owners = [project for project in projects if project.results_dir.resolve() == folder.resolve()]
    history = read_history(folder, say, [*(clone for one in (*owners, *projects) for clone in one.clones), folder])
    holders = [project for project in projects if history.repo in project.clones]
    return history, next(iter(owners + holders), None)


def find_results(source: Path | None) -> tuple[Path, list[Project]]:
    """The results folder that SOURCE stands for, and the projects around it and around the current folder."""
    if source is None:
        project = find_project(Path.cwd())
        return project.results_dir, [project]
    top, projects, faults = source.resolve(), [], set()
    for start in (top, Path.cwd()):
        try:
            projects.append(find_project(start))
        except NoProject:
            pass
        except KernelwatchError as error:
            faults.add(f"{error}; going on without it")
    for fault in sorted(faults):
        say(fault)
    configured = (one.results_dir for one in projects if one.config.parent == top and one.results_dir.is_dir())
    return source if (top / "benchmarks.json").exists() else next(configured, source), projects
