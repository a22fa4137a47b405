"""Runs the asv suite at one commit into a folder of its own, and adds what asv wrote there to the results."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from kernelwatch.automation.suites import suite_at
from kernelwatch.command import ENVIRONMENT
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import Revision
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.gate.logins import logins, without_logins
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.matrix import matrix_at
from kernelwatch.gate.workspace import cleaning_up
from kernelwatch.measure.machine import DESCRIPTION_VARIABLE
from kernelwatch.project import PLUGIN, read_config
from kernelwatch.results.atomic import sole_writer
from kernelwatch.results.folder import LISTING, MACHINE
from kernelwatch.results.register import description_texts, read_register
from kernelwatch.results.store import write_texts
from kernelwatch.tasks.machines import GPU_MODEL, gpu_variables, has_plugin
from kernelwatch.tasks.slots import free_slot
from kernelwatch.tasks.task import Site


@dataclass(frozen=True)
class SuiteResults:
    files: Mapping[str, str]
    """The text of each that asv wrote, by its path in the results folder."""
    listing: str | None
    is_todays_suite: bool
    """Otherwise the commit had its own, whose list of benchmarks must not take the place of today's."""


def stored_files(results: Path, commit: str) -> dict[str, str]:
    """Those that asv would add to."""
    paths = (path for path in results.glob(f"*/{commit[:8]}-*") if not path.name[9:].startswith(ENVIRONMENT))
    return {str(path.relative_to(results)): path.read_text(encoding="utf-8", errors="replace") for path in paths}


def run_suite(
    site: Site, commit: str, machine: str | None, stored: Mapping[str, str], described: Mapping[str, str] | None = None
) -> SuiteResults:
    """The machine is as `described`, or else as its hardware is."""
    project = site.project
    if project.environment_type == "existing":
        raise KernelwatchError(
            f'asv cannot measure commits in an "existing" environment; make it "host" in {project.config}'
        )
    with ExitStack() as held:
        if gpu := visible_gpu():
            held.enter_context(gpu.locked(site.progress.announce))
        # asv checks the commit out in there, so two runs at once would measure each other's.
        environments = held.enter_context(free_slot("recording", project.config))
        suite = held.enter_context(suite_at(project, commit))
        results = Path(mkdtemp(prefix="kernelwatch-"))
        mark = held.enter_context(cleaning_up(results))
        write_texts({results / name: text for name, text in stored.items()})
        settings: dict[str, object] = {
            "benchmark_dir": str(suite),
            "results_dir": str(results),
            "env_dir": str(environments),
        }
        if project.environment_type != "host" and (matrix := matrix_at(project, Revision(commit[:8], commit))):
            settings["matrix"] = matrix
        variables = {mark: "1"}
        if site.is_node or not (described or has_plugin(project)):
            # Without the plugin, asv would fetch submodules, and look for the machine in the home folder.
            plugins = [*read_config(project.config).get("plugins", []), PLUGIN]
            settings |= {"repo": str(project.repo), "plugins": list(dict.fromkeys(plugins))}
            variables |= {DESCRIPTION_VARIABLE: json.dumps(described)} if described else gpu_variables()
        _run_asv(site, settings, [*(["--machine", machine] if machine else []), f"{commit}^!"], variables)

        texts = {str(path.relative_to(results)): path.read_text(encoding="utf-8") for path in results.glob("*/[!.]*")}
        listing = (results / LISTING).read_text(encoding="utf-8") if (results / LISTING).exists() else None
    if described and gpu:
        # asv's own description does not tell a later run that its GPU is another.
        model = {GPU_MODEL if "gpu" in described else "gpu": gpu.name}
        for name in [name for name in texts if Path(name).name == MACHINE]:
            texts[name] = json.dumps(json.loads(texts[name]) | model, indent=4)
    written = {name: text for name, text in texts.items() if text != stored.get(name)}
    return SuiteResults(written, listing, suite == project.benchmark_dir)


def _run_asv(site: Site, settings: Mapping[str, object], arguments: list[str], added: dict[str, str]) -> None:
    variables = without_logins(os.environ) | logins() | added
    command = [sys.executable, "-m", "kernelwatch.tasks.asv_main", json.dumps(settings)]
    command += ["run", "--config", str(site.project.config), "--show-stderr", *arguments]
    log = site.logs / "head.log"
    with log.open("ab") as file:
        start, output = file.tell(), file if site.is_node else None
        # Its status is not 0 when a benchmark fails, which is a result too.
        status = subprocess.call(command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    if status and site.is_node:
        site.progress.announce(f"at {arguments[-1][:8]}, asv ended with status {status}", read_from(log, start))


def store_suite_results(results: Path, found: SuiteResults) -> None:
    with sole_writer(results):
        texts = {}
        if found.listing and (found.is_todays_suite or not (results / LISTING).exists()):
            register = read_register(results)
            texts = description_texts(json.loads(found.listing), register) if register else {LISTING: found.listing}
        # A result comes after the files that describe it.
        for name in sorted(found.files, key=lambda name: Path(name).match("*-*.json")):
            texts[name] = found.files[name]
        write_texts({results / name: text for name, text in texts.items()})
