"""Follows docs/tutorial.md as a reader would: runs its commands, and saves its files where it says."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"


@dataclass
class Step:
    script: str
    shown: str = ""
    """The output that the page shows under it."""


def read_steps():
    """A step for each shell block, and for each Python block, whose file is named at the end of the text before it."""
    steps, text = [], ""
    for token in MarkdownIt().parse(PAGE.read_text()):
        if token.type == "inline":
            text = token.content
        elif token.info == "sh":
            steps.append(Step(token.content))
        elif token.info == "python":
            path = re.search(r"`(\S+\.py)`:$", text)[1]
            steps.append(Step(f"printf %s {shlex.quote(token.content)} > {path}\n"))
        elif token.info == "text":
            steps[-1].shown = token.content
    return steps


def follow(steps, folder, variables):
    """Runs the steps in one shell. Returns the result of each, with the status of its last command that failed."""
    logs = folder / "logs"
    logs.mkdir()
    script = ["trap 'status=$?' ERR"]
    for number, step in enumerate(steps):
        log = shlex.quote(str(logs / str(number)))
        script += ["status=0", f"{{ {step.script} }} > {log}.out 2> {log}.err", f"echo $status > {log}.status"]
    subprocess.run(["bash", "-c", "\n".join(script)], cwd=folder, env=variables, check=True)

    results = []
    for number, step in enumerate(steps):
        status, out, err = ((logs / f"{number}.{part}").read_text() for part in ("status", "out", "err"))
        results.append(subprocess.CompletedProcess(step.script, int(status), out, err))
    return results
