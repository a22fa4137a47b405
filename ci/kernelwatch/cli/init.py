"""The command that sets up a repository to use kernelwatch."""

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

The workflows need a runner with the label `gpu`, and the settings that kernelwatch's docs/how-to/set-up-ci.md lists."""


def init(
    install: Annotated[
        str | None,
        typer.Option(
            metavar="REQUIREMENT",
            help="What the workflows give to `pip install` to get kernelwatch. Default: where it was installed from.",
        ),
    ] = None,
) -> None:
    """Add an asv configuration, an example benchmark and CI workflows to this repository. Overwrites nothing."""
    top = ask_git(Path.cwd(), "rev-parse", "--show-toplevel")
    if not top:
        raise KernelwatchError(f"{Path.cwd()} is not in a git repository; run `git init` first")
    if install is not None and (not install.strip() or not install.isprintable() or "${{" in install):
        raise KernelwatchError(f"--install must be one requirement for pip, not {install!r}")
    requirement = [install] if install else own_requirement()
    had_setup = Path(top, SETUP).exists()
    set_up(Path(top), requirement, say)
    if not had_setup and ("--no-index" in requirement or "file:" in requirement[0]):
        say(
            f"a CI runner cannot install kernelwatch from where yours came from; put a URL that it can reach in {SETUP}"
        )
    output().print(_NEXT, markup=False)
