"""What a task is, and what runs it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.request import Progress
from kernelwatch.project import Project


class Lost(KernelwatchError):
    """A task never ran to its end, through no fault of the code that it measures."""


@dataclass(frozen=True)
class Site:
    """Where a task runs."""

    project: Project
    logs: Path
    """The folder of `base.log` and `head.log`."""
    progress: Progress
    is_node: bool = False
    """Whether the project is a snapshot on a cluster's node, with no terminal and no forge."""


class Task(Protocol):
    @property
    def title(self) -> str: ...

    def run(self, site: Site) -> Generator[Any, None, None]:
        """Yields its results, and stores none: the caller's disk may be out of reach."""


AnyTask = TypeVar("AnyTask", bound=Task)
Answer = TypeVar("Answer")


class Runner(Protocol):
    def ask(self, question: Callable[[], Answer]) -> Answer:
        """Calls it on the hardware that the tasks will have."""

    def load(self, commits: Sequence[str], commands: Sequence[Command]) -> object:
        """Says what the tasks will read: these commits, and the data that these commands name."""

    def run(self, tasks: Iterable[AnyTask]) -> Iterator[tuple[AnyTask, Iterator[Any]]]:
        """Gives each task with its results, which end in its error if it had one.

        A task is taken from `tasks` only when there is room to start it.
        """


@dataclass(frozen=True)
class InProcess:
    """Runs one task after another."""

    site: Site

    def ask(self, question: Callable[[], Answer]) -> Answer:
        return question()

    def load(self, commits: Sequence[str], commands: Sequence[Command]) -> None:
        """It is all at hand."""

    def run(self, tasks: Iterable[AnyTask]) -> Iterator[tuple[AnyTask, Iterator[Any]]]:
        for task in tasks:
            with closing(task.run(self.site)) as results:
                yield task, results
