"""Reads how the setup action, or a workflow's job that runs kernelwatch, prepares its runner."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import yaml

from kernelwatch.gate.packages.pip_lines import lines_of, table_in

_PIP = re.compile(r"(.*/)?pip[\d.]*")
_OTHER_INSTALLERS = re.compile(r"\b(conda|mamba|micromamba|pixi|apt|apt-get|dnf|yum|spack|uv|poetry|pdm)\b")
_RUNS_THE_GATE = re.compile(r"kernelwatch( gate\b|/ci@)")
_REFERENCE = re.compile(r"\$\{\{\s*(?:env|inputs)\.([\w-]+)\s*\}\}|\$\{(\w+)\}|\$(\w+)")
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")


@dataclass
class Steps:
    installs: list[list[str]] = field(default_factory=list)
    """The arguments of each `pip install`."""
    others: list[str] = field(default_factory=list)
    """What else decides the environment, such as the Python."""
    of_the_gate: list[str] = field(default_factory=list)
    """Those of `others` that prepare a runner for the gate."""
    runs_the_gate: bool = False


def read_steps(text: str) -> Steps:
    """A file that is not YAML gives nothing, as no runner can have run it."""
    steps, document = Steps(), None
    with suppress(yaml.YAMLError, RecursionError):
        document = yaml.load(text, yaml.BaseLoader)
    if not isinstance(document, dict):
        return steps
    inputs = table_in(document, "inputs")
    known = {name: table_in(inputs, name).get("default", "") for name in inputs} | table_in(document, "env")
    _add_job(steps, table_in(document, "runs"), known, is_all_setup=True)
    steps.of_the_gate += steps.others
    for job in table_in(document, "jobs").values():
        if isinstance(job, dict) and "kernelwatch" in (text := str(job.get("steps"))):
            start = len(steps.others)
            _add_job(steps, job, known | table_in(job, "env"), is_all_setup=False)
            if _RUNS_THE_GATE.search(text):
                steps.of_the_gate += steps.others[start:]
                steps.runs_the_gate = True
    return steps


def _add_job(found: Steps, job: dict[str, Any], known: Mapping[str, Any], is_all_setup: bool) -> None:
    if image := table_in(job, "container").get("image") or job.get("container"):
        found.others.append(f"container {image}")
    for step in (step for step in job.get("steps") or () if isinstance(step, dict)):
        variables = {**known, **table_in(step, "env")}
        for key, value in table_in(step, "with").items():
            if is_all_setup or key == "python-version":
                found.others.append(f"{key} {' '.join(_expanded(str(value), variables).split())}")
        for words in _commands(str(step.get("run", "")), variables):
            after_pip = [
                at + 2 for at, word in enumerate(words[:-1]) if _PIP.fullmatch(word) and words[at + 1] == "install"
            ]
            if after_pip:
                found.installs.append(words[after_pip[0] :])
            elif is_all_setup or _OTHER_INSTALLERS.match(" ".join(words).removeprefix("sudo ")):
                found.others.append(" ".join(words))


def _commands(script: str, variables: dict[str, Any]) -> Iterator[list[str]]:
    for line in lines_of(script):
        text = _expanded(line, variables)
        if assigned := re.fullmatch(r"(?:export )?(\w+)=[\"']?([^\s\"']*)[\"']?", text):
            variables[assigned[1]] = assigned[2]
            continue
        try:
            words = shlex.split(re.sub(r";(?=\s*$|\s+(then|do|fi|done)\b)", " ;", text))
        except ValueError:
            words = text.split()
        for is_separator, group in groupby(words, key=lambda word: word in ("&&", "||", ";", "|")):
            if not is_separator:
                yield list(group)


def _expanded(text: str, variables: Mapping[str, Any]) -> str:
    """With the values that the file itself spells out. A secret stays a variable."""

    def value(reference: re.Match[str]) -> str:
        found = variables.get(reference[reference.lastindex or 0])
        return found if isinstance(found, str) and not _EXPRESSION.search(found) else reference[0]

    return _REFERENCE.sub(value, text)
