"""The task that measures one commit of a history."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.command import Command
from kernelwatch.gate.commands.record import CommandResults, Recorder, RecordOptions, command_machine
from kernelwatch.tasks.suite_run import SuiteResults, run_suite
from kernelwatch.tasks.task import Site


@dataclass(frozen=True)
class CommitTask:
    commit: str
    commands: Sequence[Command]
    suite_files: Mapping[str, str] | None
    """What is stored of the asv suite at this commit. None if the suite is not to run."""
    options: RecordOptions
    stock_machine: Mapping[str, str] | None

    @property
    def title(self) -> str:
        return self.commit[:8]

    def run(self, site: Site) -> Generator[SuiteResults | CommandResults, None, None]:
        if self.suite_files is not None:
            yield run_suite(site, self.commit, self.options.machine, self.suite_files, self.stock_machine)
        if self.commands:
            recorder = Recorder(site.project, site.logs / "head.log", site.progress, self.options)
            yield from recorder.measure(self.commit, self.commands)


def command_machine_name() -> str:
    return command_machine(None)["machine"]
