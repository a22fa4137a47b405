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
_OF_MATRIX = re.compile(r"\$\{\{\s*matrix\.([\w.-]+)\s*\}\}")
_SETS_UP_NOTHING = re.compile(r"^actions/(cache|checkout|\w+-artifact)|kernelwatch/ci@")
_CHOOSES_A_TOOL = re.compile(r"CC|CXX|CUDACXX|\w*(HOME|PATH|ROOT|DIR)")
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")


@dataclass
class Steps:
    installs: list[list[str]] = field(default_factory=list)
    """The arguments of each `pip install`."""
    others: list[str] = field(default_factory=list)
    """What else decides the environment, such as the Python."""
    of_the_gate: list[str] = field(default_factory=list)
    """All that may choose the toolchain of a runner for the gate: commands, actions' inputs, labels and variables."""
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
    steps.of_the_gate += _add_job(steps, table_in(document, "runs"), known, is_all_setup=True)
    for job in table_in(document, "jobs").values():
        if isinstance(job, dict) and "kernelwatch" in (text := str(job.get("steps"))):
            lines = _add_job(steps, job, known | table_in(job, "env"), is_all_setup=False)
            if _RUNS_THE_GATE.search(text):
                matrix = table_in(table_in(job, "strategy"), "matrix")
                steps.of_the_gate += (one for line in lines for one in _over_matrix(line, matrix))
                steps.runs_the_gate = True
    return steps


def _add_job(found: Steps, job: dict[str, Any], known: Mapping[str, Any], is_all_setup: bool) -> list[str]:
    """Returns what may choose its toolchain."""
    labels = job.get("runs-on", [])
    lines = list(map(str, labels if isinstance(labels, list) else [labels]))

    def add(line: str, is_setup: bool) -> None:
        lines.append(line)
        found.others += [line] if is_setup or is_all_setup else []

    if image := table_in(job, "container").get("image") or job.get("container"):
        add(f"container {_expanded(str(image), known)}", is_setup=True)
    for step in (step for step in job.get("steps") or () if isinstance(step, dict)):
        variables = {**known, **table_in(step, "env")}
        inputs = {} if _SETS_UP_NOTHING.search(str(step.get("uses"))) else table_in(step, "with")
        for key, value in inputs.items():
            add(f"{key} {' '.join(_expanded(str(value), variables).split())}", key == "python-version")
        for words in _commands(str(step.get("run", "")), variables):
            after_pip = [
                at + 2 for at, word in enumerate(words[:-1]) if _PIP.fullmatch(word) and words[at + 1] == "install"
            ]
            if after_pip:
                found.installs.append(words[after_pip[0] :])
            elif not _RUNS_THE_GATE.search(line := " ".join(words)):
                add(line, bool(_OTHER_INSTALLERS.match(line.removeprefix("sudo "))))
        lines += (str(value) for name, value in variables.items() if _CHOOSES_A_TOOL.fullmatch(name))
    return lines


def _over_matrix(line: str, matrix: dict[str, Any]) -> list[str]:
    """Once for each value that the matrix gives it."""
    if not (reference := _OF_MATRIX.search(line)):
        return [line]
    key, *path = reference[1].split(".")
    values = [*(listed if isinstance(listed := matrix.get(key), list) else ())]
    values += (one[key] for one in matrix.get("include") or () if isinstance(one, dict) and key in one)
    for inner in path:
        values = [one[inner] for one in values if isinstance(one, dict) and inner in one]
    start, rests = line[: reference.start()], _over_matrix(line[reference.end() :], matrix)
    return [f"{start}{value}{rest}" for value in values or [reference[0]] for rest in rests]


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
