"""Measures commits into the results folder, with a task for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic

from kernelwatch.automation.backlog import has_suite_result
from kernelwatch.command import ENVIRONMENT, Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.record import CommandResults, RecordOptions, store_command_results
from kernelwatch.gate.gpu import all_devices, visible_gpu
from kernelwatch.gate.logs import new_log
from kernelwatch.gate.masking import masking_output
from kernelwatch.gate.matrix import absolute_spec
from kernelwatch.gate.request import Progress
from kernelwatch.measure.machine import machine_name
from kernelwatch.project import Project
from kernelwatch.results.asv_file import Unreadable, parse_object, read_bytes
from kernelwatch.results.folder import MACHINE
from kernelwatch.results.store import measured_sources
from kernelwatch.tasks.cluster.hardware import describe_hardware
from kernelwatch.tasks.cluster.options import LOCAL, ClusterOptions
from kernelwatch.tasks.cluster.runner import open_cluster
from kernelwatch.tasks.commit import CommitTask, command_machine_name
from kernelwatch.tasks.machines import GPU_MODEL, has_plugin, stock_machine, suite_machine_name
from kernelwatch.tasks.suite_run import SuiteResults, store_suite_results, stored_files
from kernelwatch.tasks.task import InProcess, Lost, Runner, Site


@dataclass(frozen=True)
class Work:
    """What is to run at one commit."""

    commands: Sequence[Command]
    suite: bool


@dataclass(frozen=True)
class HistoryRun:
    project: Project
    runner: Runner
    progress: Progress
    options: RecordOptions
    stock_machine: Mapping[str, str] | None
    """asv's own description, if the suite's results are stored under that."""

    def record(self, commits: Sequence[str], work: Work, again: bool) -> dict[str, bool]:
        """Runs what each commit lacks on the runner's hardware. Of those that lacked any: whether they now have all.

        With `again` everything runs, and replaces what other commands have stored for its series.
        """
        results, given = self.project.results_dir, self.options.machine
        suite_machine = (given or self._suite_machine()) if work.suite else ""
        command_machine = (given or self.runner.ask(command_machine_name)) if work.commands else ""

        def lacks_suite(commit: str) -> bool:
            return work.suite and not has_suite_result(self.project, commit, suite_machine)

        def missing(commit: str) -> Work:
            done = measured_sources(results, command_machine, ENVIRONMENT, commit) if work.commands else set()
            return Work([command for command in work.commands if command.key not in done], lacks_suite(commit))

        wanted = {commit: work if again else missing(commit) for commit in commits}
        ended = self.measure({commit: one for commit, one in wanted.items() if one.commands or one.suite}, again)
        return {commit: is_whole and not lacks_suite(commit) for commit, is_whole in ended}

    def measure(
        self, work: Mapping[str, Work], replaces: bool = False, seconds: float = math.inf
    ) -> Iterator[tuple[str, bool]]:
        """Gives each commit once its results are stored, with whether its task and its commands ran to their end.

        After `seconds`, or an error, no further commit is started. Those under way are still stored.
        """
        if not work:
            return
        deadline, errors = monotonic() + seconds, list[KernelwatchError]()

        def tasks() -> Iterator[CommitTask]:
            for started, (commit, one) in enumerate(work.items()):
                if errors:
                    return
                if started and monotonic() > deadline:
                    self.progress.announce(f"time is up; the next run takes the other {len(work) - started}")
                    return
                self.progress.announce(f"measuring {commit[:8]}, {started + 1} of {len(work)}")
                stored = stored_files(self.project.results_dir, commit) if one.suite else None
                yield CommitTask(commit, one.commands, stored, self.options, self.stock_machine)

        commands = {command for one in work.values() for command in one.commands}
        self.runner.load(list(work), list(commands))
        for task, results in self.runner.run(tasks()):
            try:
                has_ended = [self._store(found, replaces) for found in results]
                yield task.commit, all(has_ended)
            except Lost as error:
                self.progress.announce(str(error))
                yield task.commit, False
            except KernelwatchError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _suite_machine(self) -> str:
        if self.stock_machine:
            return self.stock_machine["machine"]
        by_gpu = not (isinstance(self.runner, InProcess) and has_plugin(self.project))
        return self.runner.ask(partial(suite_machine_name, by_gpu))

    def _store(self, found: SuiteResults | CommandResults, replaces: bool) -> bool:
        if isinstance(found, SuiteResults):
            store_suite_results(self.project.results_dir, found)
            return True
        store_command_results(self.project.results_dir, found, replaces, self.progress.announce)
        return found.complete


@contextmanager
def open_history_run(site: Site, cluster: ClusterOptions | None, options: RecordOptions) -> Iterator[HistoryRun]:
    new_log(site.logs, "head")
    results = site.project.results_dir
    if cluster is None:
        stock = _own_stock_machine(site.project, options.machine)
        with masking_output(site.logs):
            yield HistoryRun(site.project, InProcess(site), site.progress, options, stock)
        return
    options = replace(options, env=options.env and absolute_spec(options.env))
    stock = None if options.machine else stock_machine(site.project, None)
    with open_cluster(cluster, site, options.machine) as runner:
        model = runner.pool.model
        # On a cluster, the user who names the machine does not see which one it is.
        if options.machine and (gpu := _other_gpu(results / options.machine, model)):
            raise KernelwatchError(
                f"the results of {options.machine} are from {gpu}, not {model}; use another --machine"
            )
        if stock and not (cluster.address == LOCAL and _has_only(model, results, stock)):
            stock = None
        yield HistoryRun(site.project, runner, site.progress, options, stock)


def _own_stock_machine(project: Project, name: str | None) -> dict[str, str] | None:
    """None if its results are from another GPU, as machines that share a home folder share asv's description too."""
    stock = stock_machine(project, name)
    if not stock or name:
        return stock
    own = visible_gpu()
    if own and _other_gpu(project.results_dir / stock["machine"], machine_name({"gpu": own.name}), stock.get("gpu")):
        return None
    return stock


def _has_only(model: str, results: Path, stock: Mapping[str, str]) -> bool:
    """Whether neither this machine nor its results have a GPU of another model."""
    is_mixed = _other_gpu(results / stock["machine"], model, stock.get("gpu"))
    return set(describe_hardware(all_devices()).gpus) <= {model} and not is_mixed


def _other_gpu(folder: Path, model: str, users_words: str | None = None) -> str | None:
    """The GPU that these results are from, if it is known and of another model. A user's words for it do not tell."""
    with suppress(Unreadable, OSError):
        machine = parse_object(read_bytes(folder / MACHINE))
        gpu = str(machine.get(GPU_MODEL, machine.get("gpu", "none")))
        is_known = GPU_MODEL in machine or gpu not in ("none", users_words)
        if is_known and machine_name({"gpu": gpu}) != model:
            return gpu
    return None
