"""Measures a project's commands at one commit, and stores what they gave in the results folder."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kernelwatch.command import ENVIRONMENT, Command, Words
from kernelwatch.errors import KernelwatchError
from kernelwatch.fingerprint import Fingerprint
from kernelwatch.gate.commands import paths
from kernelwatch.gate.commands.files import is_suite_file
from kernelwatch.gate.commands.launch import Launcher, environment_for, finish_surveys, for_commands, start_surveys
from kernelwatch.gate.commands.tree import Tree, Trees
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.gate.install import BuildError
from kernelwatch.gate.request import Progress
from kernelwatch.gate.room import room_for_pairs
from kernelwatch.gate.schedule import wave_size
from kernelwatch.gate.side import Side
from kernelwatch.gate.turns import SECONDS_PER_SIDE
from kernelwatch.gate.worker import Worker
from kernelwatch.gate.workspace import open_workspace
from kernelwatch.git_command import git
from kernelwatch.harnesses.reading import Reading
from kernelwatch.measure.machine import describe_host, machine_name
from kernelwatch.project import Project
from kernelwatch.results.command_workload import Workloads
from kernelwatch.results.details import Details
from kernelwatch.results.store import Run, other_sources, store_readings
from kernelwatch.settings import settings_at_hand
from kernelwatch.suite import Entry, Sampling

REPLICATES = 3
_MOST_SAMPLES = 10
"""From one process."""


@dataclass(frozen=True)
class RecordOptions:
    machine: str | None = None
    """By default it is named after its hardware."""
    replicates: int = REPLICATES
    env: str | None = None
    build: tuple[Words, ...] = ()
    timeout: float | None = None


@dataclass(frozen=True)
class CommandResults:
    command: Command
    run: Run
    complete: bool
    """Whether the command ran to its end."""
    readings: Sequence[Reading] = ()
    details: Mapping[str, Details] = field(default_factory=dict)
    workloads: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Recorder:
    project: Project
    log: Path
    progress: Progress
    options: RecordOptions

    def measure(self, commit: str, commands: Sequence[Command]) -> Iterator[CommandResults]:
        """Gives each command's results as soon as it has ended."""
        settings, revision = settings_at_hand(self.project.root), Revision(commit[:8], commit)
        project, top = for_commands(self.project, settings), top_of(self.project.repo)
        runnable = [paths.with_words(command, top, project.root) for command in commands]
        environment = environment_for(self.options.env, runnable)
        if environment is None:
            raise KernelwatchError(f"a command runs in a Python, which --env {self.options.env} is not")
        with ExitStack() as held:
            if gpu := visible_gpu():
                held.enter_context(gpu.locked(self.progress.announce))
            workspace = held.enter_context(open_workspace())
            trees = Trees(project, runnable, self.options.build, settings, workspace, held, self.progress.announce)
            try:
                tree = trees.make(revision, "head", environment, self.log)
            except BuildError as error:
                self.progress.announce(str(error), error.trace)
                for command in commands:
                    yield CommandResults(command, self._run(commit, command, {}), complete=False)
                return
            launcher = Launcher(project, settings, workspace, self.options.timeout or settings.timeout)
            owners: dict[str, Command] = {}
            for command, to_run in zip(commands, runnable, strict=True):
                with closing(launcher.sides(to_run, {"head": tree}, {"head": self.log})["head"]) as side:
                    self.progress.step(f"{revision.name}: running {command.text}", 0, 1)
                    finish_surveys(start_surveys({"head": side}))
                    for name in side.listing.entries:
                        if (other := owners.setdefault(name, command)) != command:
                            raise KernelwatchError(command.clash(f"`{other.text}`", name))
                    yield self._measure(commit, command, side, self._workloads(commit, to_run, tree))

    def _workloads(self, commit: str, command: Command, tree: Tree) -> Workloads:
        top, copy = top_of(self.project.repo), tree.top.resolve()
        root = copy / self.project.root.relative_to(top)
        named = paths.named_paths(command, root, copy)
        names = git(top, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")
        for lent in (copy / name for name in tree.lent):
            names += (path.relative_to(copy).as_posix() for path in (lent, *lent.rglob("*.py")))
        suite = [name for name in names if is_suite_file(name, named) and (copy / name).is_file()]
        return Workloads(command, root, copy, suite, named)

    def _measure(self, commit: str, command: Command, side: Side, workloads: Workloads) -> CommandResults:
        listing = side.listing
        if failure := listing.import_errors.get(""):
            self.progress.announce(f"at {commit[:8]}, {failure.message}", failure.trace)
        series = {name: _Series(name, entry) for name, entry in listing.entries.items()}
        for generation, count in enumerate(self._waves(list(listing.entries.values()))):
            side.start(generation)
            with ExitStack() as running:
                workers = [running.enter_context(closing(Worker(side))) for _ in range(count)]
                for done, one in enumerate(series.values()):
                    self.progress.step(f"{commit[:8]}: {one.name}", done, len(series) + 1)
                    one.measure(workers)
        readings = [one.reading() for one in series.values()]
        for reading in readings:
            if reading.failure:
                self.progress.announce(f"at {commit[:8]}, {reading.series.name} failed: {reading.failure}")
        details = {name: found for name, one in series.items() if (found := one.details())}
        measured = (listing.entries[name] for name, reading in zip(series, readings, strict=True) if reading.samples)
        given = {one.series.name: workloads.of(one.series, one.inputs | one.sizes).text for one in measured}
        run = self._run(commit, command, listing.versions)
        return CommandResults(command, run, not failure, readings, details, given)

    def _waves(self, entries: Sequence[Entry]) -> Iterator[int]:
        """How many workers each has. On the host they run one after another."""
        on_gpu = any("gpu" in entry.capabilities for entry in entries)
        room = 2 * room_for_pairs(self._machine, entries[0].gpu_bytes) - 1 if on_gpu else 1
        size = wave_size(self.options.replicates, room)
        return (min(size, self.options.replicates - done) for done in range(0, self.options.replicates, size))

    @cached_property
    def _machine(self) -> dict[str, str]:
        return command_machine(self.options.machine)

    def _run(self, commit: str, command: Command, versions: Mapping[str, str]) -> Run:
        date = 1000 * int(git(self.project.repo, "show", "--no-patch", "--no-show-signature", "--format=%ct", commit))
        return Run({**self._machine, **versions}, ENVIRONMENT, commit, date, command.key)


def command_machine(name: str | None) -> dict[str, str]:
    gpu = visible_gpu()
    description = describe_host() | (gpu.describe() if gpu else {})
    return {"machine": name or machine_name(description), **description}


def store_command_results(
    results: Path, found: CommandResults, replaces: bool, announce: Callable[[str], None]
) -> None:
    """A value that another command has stored for a series is kept, unless this one `replaces` it."""
    taken = {} if replaces else other_sources(results, found.run)
    kept = [reading for reading in found.readings if reading.series.name not in taken]
    if len(kept) < len(found.readings):
        name = next(reading.series.name for reading in found.readings if reading.series.name in taken)
        if not kept:
            raise KernelwatchError(f"{found.command.clash(f'`{taken[name]}`', name)}, or replace it with --again")
        announce(f"kept what `{taken[name]}` has measured at {found.run.commit[:8]}, such as {name}")
    details = {name: one for name, one in found.details.items() if name not in taken}
    store_readings(results, found.run, kept, details, found.complete, found.workloads)


class _Series:
    """Its samples at one commit: the median of each process, as those of one process are not independent."""

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self._entry = name, entry
        self._medians: list[float] = []
        self._sampling = Sampling()
        self._fingerprint: Fingerprint | None = None
        self._fault: Fault | None = None

    def measure(self, workers: Sequence[Worker]) -> None:
        """A process that fails is left out. The series has failed only if all do."""
        timeout, ready = workers[0].side.timeout_of(self.name), []
        for worker in workers:
            worker.prepare(self.name)
        for worker in workers:
            try:
                self._sampling = worker.receive(Sampling, timeout)
                ready.append(worker)
            except Fault as fault:
                self._fault = fault
        for worker in ready:
            try:
                samples = [worker.request(float, timeout, "sample", self._sampling.number) for _ in self._rounds()]
                self._medians.append(statistics.median(samples))
                if self._fingerprint is None:
                    worker.send("fingerprint")
                    self._fingerprint = worker.receive_fingerprint(timeout)
            except Fault as fault:
                self._fault = fault

    def reading(self) -> Reading:
        reading = Reading(self._entry.series, tuple(self._medians))
        if self._medians or self._fault is None:
            return reading
        is_skipped = self._fault.observation.status == "skipped"
        return replace(reading, skipped=str(self._fault)) if is_skipped else replace(reading, failure=str(self._fault))

    def details(self) -> Details | None:
        timer = self._sampling.timer
        if timer is None or timer == "once" or not self._medians:
            return None
        return Details(timer, self._sampling.cached, bytes=0, flops=0, fingerprint=self._fingerprint)

    def _rounds(self) -> range:
        turn = self._sampling.turn
        affordable = math.ceil(SECONDS_PER_SIDE / turn) if turn else 1
        return range(min(affordable, self._sampling.rounds or _MOST_SAMPLES, _MOST_SAMPLES))
