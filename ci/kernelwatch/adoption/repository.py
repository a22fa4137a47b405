"""Writes what a repository lacks, and leaves what it has."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kernelwatch.adoption.config import PLUGIN, new_config, with_plugin
from kernelwatch.adoption.workflows import render, workflow_files
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git, git
from kernelwatch.project import Project, configs_below, configs_in, read_project
from kernelwatch.results.atomic import replacing


def set_up(root: Path, requirement: list[str], say: Callable[[str], None]) -> None:
    """`root` is the top of a git repository, and `requirement` is what its runners give to pip."""

    def add(path: Path, text: str) -> None:
        if os.path.lexists(path):
            say(f"kept {os.path.relpath(path, root)}")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        say(f"wrote {os.path.relpath(path, root)}")
        if _is_ignored(root, os.path.relpath(path, root)):
            say(f"git ignores {os.path.relpath(path, root)}; commit it with `git add --force`")

    if project := _own_project(root):
        say(_extend(project.config, os.path.relpath(project.config, root)))
    else:
        add(root / "asv.conf.json", new_config(root))
        project = read_project(root / "asv.conf.json")
        if not _is_ignored(root, ".asv/results"):
            with (root / ".gitignore").open("ab") as ignored:
                ignored.write(b"\n" * bool(ignored.tell()) + b".asv/\n")
            say("added .asv/ to .gitignore")

    toolchain = list(_pinned("torch", "triton"))
    # asv's own environments have neither kernelwatch nor torch.
    is_isolated = project.environment_type not in ("host", "existing")
    has_kernels = not is_isolated and any(one.startswith("torch=") for one in toolchain)
    if project.environment_type == "existing":
        say('asv cannot measure commits in an "existing" environment; for the history, make it "host"')
    add(project.benchmark_dir / "__init__.py", "")
    if not any(path.stat().st_size for path in project.benchmark_dir.rglob("*.py") if path.name != "__init__.py"):
        add(project.benchmark_dir / "example.py", render(f"{'kernel' if has_kernels else 'plain'}_example.py"))
    for name, text in workflow_files(_main_branch(root), requirement, [] if is_isolated else toolchain).items():
        add(root / name, text)


def _own_project(root: Path) -> Project | None:
    """A configuration in a folder above belongs to another repository."""
    found = configs_in(root) or configs_below(root)
    if len(found) > 1 and found[0].parent != root:
        raise KernelwatchError(f"{found[0]} and {found[1]} are both asv configurations, and the workflows need one")
    return read_project(found[0]) if found else None


def _extend(config: Path, name: str) -> str:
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
        # This one command refuses literal paths.
        return bool(git(root, "check-ignore", "--", name, variables={"GIT_LITERAL_PATHSPECS": "0"}))
    return False


def _pinned(*names: str) -> Iterator[str]:
    """Those that are installed, without the mark of a local build."""
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            yield f"{name}=={metadata.version(name).partition('+')[0]}"


def _main_branch(root: Path) -> str:
    remote = ask_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    usual = ask_git(root, "for-each-ref", "--format=%(refname:short)", "refs/heads/main", "refs/heads/master").split()
    return remote or next(iter(usual), ask_git(root, "symbolic-ref", "--short", "HEAD") or "main")
