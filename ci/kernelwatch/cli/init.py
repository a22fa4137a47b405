"""The command that sets up a repository to use kernelwatch."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.adoption.plan import Plan
from kernelwatch.adoption.repository import set_up
from kernelwatch.adoption.setup_action import given_requirement, own_requirement
from kernelwatch.adoption.workflows import SETUP
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git

_RUNNER = """
The workflows need a runner with the label `gpu`, and the settings that kernelwatch's docs/how-to/set-up-ci.md lists."""
_NOTHING_RUNS = """
No benchmark is set up yet, for the reasons above. Try one with `kernelwatch gate HEAD -- COMMAND`, and then list it in
pyproject.toml:

  [tool.kernelwatch]
  commands = ["python benchmarks/bench.py --size 4096"]"""


def init(
    install: Annotated[
        str | None,
        typer.Option(
            metavar="REQUIREMENT",
            help="What the workflows give to `pip install` to get kernelwatch. Default: where it was installed from.",
        ),
    ] = None,
) -> None:
    """Find this repository's benchmarks, set them up and add CI workflows. Overwrites nothing."""
    top = ask_git(Path.cwd(), "rev-parse", "--show-toplevel")
    if not top:
        raise KernelwatchError(f"{Path.cwd()} is not in a git repository; run `git init` first")
    if install is not None and (not install.strip() or not install.isprintable() or "${{" in install):
        raise KernelwatchError(f"--install must be one requirement for pip, not {install!r}")
    requirement = given_requirement(install) if install else own_requirement(Path(top))
    had_setup = Path(top, SETUP).exists()
    plan = set_up(Path(top), requirement, say)
    if not had_setup and ("--no-index" in requirement or "file:" in requirement[0]):
        remedy = f"commit a wheel of it or push it to a server, and put that path or address in {SETUP}"
        say(f"a CI runner cannot install kernelwatch from where yours came from; {remedy}")
    output().print(f"{_next_steps(plan)}\n{_RUNNER}", markup=False)


def _next_steps(plan: Plan) -> str:
    if not plan.uses_asv and not plan.commands:
        return _NOTHING_RUNS
    steps = {}
    if plan.uses_asv:
        steps["asv run"] = "measure HEAD with the asv suite" if plan.commands else "measure HEAD"
    if plan.commands:
        steps["kernelwatch record"] = "measure HEAD with the commands" if plan.uses_asv else "measure HEAD"
    steps |= {"kernelwatch gate HEAD": "time your edits against it", "kernelwatch dashboard": "look at the history"}
    text = "\nCommit these files, then:\n\n" + "\n".join(f"  {command:24}{use}" for command, use in steps.items())
    if plan.pyproject is not None:
        text += (
            "\n\ninit has run none of the commands. One that fails stops the gate, so delete those that you do not use."
        )
    return text
