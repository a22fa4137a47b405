"""The task that measures one commit of a history."""

import subprocess
import sys
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands.record import CommandResults, Recorder, RecordOptions, command_machine
from kernelwatch.tasks.suite_run import SuiteResults, run_suite
from kernelwatch.tasks.task import Site

_NAME_MACHINE = "from kernelwatch.measure.machine import describe_machine; print(describe_machine()['machine'])"


@dataclass(frozen=True)
class CommitTask:
    commit: str
    commands: Sequence[Command]
    suite_files: Mapping[str, str] | None
    """What is stored of the asv suite at this commit. None if the suite is not to run."""
    options: RecordOptions

    @property
    def title(self) -> str:
        return self.commit[:8]

    def run(self, site: Site) -> Generator[SuiteResults | CommandResults, None, None]:
        if self.suite_files is not None:
            yield run_suite(site, self.commit, self.options.machine, self.suite_files)
        if self.commands:
            recorder = Recorder(site.project, site.logs / "head.log", site.progress, self.options)
            yield from recorder.measure(self.commit, self.commands)


def command_machine_name() -> str:
    return command_machine(None)["machine"]


def suite_machine_name() -> str:
    """Asks torch in another process, as this one would hold on to the GPU."""
    done = subprocess.run([sys.executable, "-P", "-c", _NAME_MACHINE], capture_output=True, text=True)
    if done.returncode:
        raise KernelwatchError("cannot describe the machine", done.stderr)
    return done.stdout.split()[-1]
