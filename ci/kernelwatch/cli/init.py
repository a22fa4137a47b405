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
    requirement = own_requirement() if install is None else install
    if not requirement.strip() or not requirement.isprintable() or "${{" in requirement:
        raise KernelwatchError(f"--install must be one requirement for pip, not {requirement!r}")
    had_setup = Path(top, SETUP).exists()
    set_up(Path(top), requirement, say)
    if "file:" in requirement and not had_setup:
        say(f"a runner cannot reach {requirement}; put an address that it can reach in {SETUP}")
    output().print(_NEXT, markup=False)
