"""Results go to standard output; progress and errors go to standard error."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from kernelwatch.gate.request import Progress
from kernelwatch.report.text import literal, printable

_LOG_WIDTH = 200
_SECONDS_BETWEEN_LINES = 15
_MOST_TRACE_LINES = 25


def tolerate_output_errors() -> None:
    """Neither a closed pipe nor a character that the terminal cannot encode may change the exit status."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            buffer = io.BufferedWriter(_PipeSafeFile(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True))


class _PipeSafeFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def output() -> Console:
    console = Console(highlight=False)
    # A log has no width, and a name folded at 80 columns cannot be searched for.
    return console if console.is_terminal else Console(highlight=False, width=_LOG_WIDTH)


def say(message: str, console: Console | None = None, trace: str = "") -> None:
    """`trace` is the end of what a failing program printed."""
    console = console or Console(stderr=True)
    console.print(literal(f"kernelwatch: {message}"), soft_wrap=True)
    for line in trace.splitlines()[-_MOST_TRACE_LINES:]:
        console.print(literal(f"  | {line}"), soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar in a terminal, and a few lines in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _LogProgress()
        return
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Drawn only between benchmarks: a refreshing thread would compete with the one being timed.
    with Bar(*columns, console=console, transient=True, auto_refresh=False) as bar:
        yield _BarProgress(bar)


class _LogProgress:
    def __init__(self) -> None:
        self._last = monotonic()

    def step(self, doing: str, done: int, total: int) -> None:
        if total == 1:
            self.announce(doing)
        elif monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self.announce(f"{done / total:4.0%} {doing}")

    def announce(self, message: str, trace: str = "") -> None:
        self._last = monotonic()
        say(message, trace=trace)


class _BarProgress:
    def __init__(self, bar: Bar) -> None:
        self._bar, self._task = bar, bar.add_task("")

    def step(self, doing: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=printable(doing), completed=done, total=total, refresh=True)

    def announce(self, message: str, trace: str = "") -> None:
        say(message, self._bar.console, trace)
