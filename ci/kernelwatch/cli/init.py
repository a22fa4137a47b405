"""The command that sets up another repository."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.adoption.repository import set_up
from kernelwatch.adoption.workflows import SETUP, own_requirement
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git

_NEXT = """
Commit these files, then:

  asv run                 measure HEAD
  kernelwatch gate HEAD   time your edits against it
  kernelwatch dashboard   look at the history

The workflows need a runner with the label `gpu`, and the settings that kernelwatch's docs/ci.md lists."""


def init(
    install: Annotated[
        str | None,
        typer.Option(metavar="REQUIREMENT", help="How the runners get kernelwatch. Default: as this one came."),
    ] = None,
) -> None:
    """Give this repository an asv configuration, an example benchmark and the workflows. Overwrites nothing."""
    top = ask_git(Path.cwd(), "rev-parse", "--show-toplevel")
    if not top:
        raise KernelwatchError(f"{Path.cwd()} is not in a git repository; run `git init` first")
    if install is not None and (not install.strip() or not install.isprintable() or "${{" in install):
        raise KernelwatchError(f"--install must be one requirement for pip, not {install!r}")
    requirement = [install] if install else own_requirement()
    had_setup = Path(top, SETUP).exists()
    set_up(Path(top), requirement, say)
    if not had_setup and ("--no-index" in requirement or "file:" in requirement[0]):
        say(f"a runner cannot get kernelwatch from where this one came; put an address that it can reach in {SETUP}")
    output().print(_NEXT, markup=False)
