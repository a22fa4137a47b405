"""One run of a command, in a copy of the repository that is its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from kernelwatch.harnesses.rows import ROWS_VARIABLE
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send, short_address
from kernelwatch.suite import Failed
from kernelwatch.worker.commands.spec import Spec
from kernelwatch.worker.live.hooks import PYTEST_PLUGIN, SOCKET_VARIABLE, TREE_VARIABLE

_WATCH_SECONDS = 0.25
_STACK_SECONDS = 0.2
_MOST_OUTPUT = 256 << 20
_TAIL_BYTES, _TAIL_LINES = 4000, 25
_END_OF_INPUT = b"\x04"
"""Standard input holds this one byte, so that a read of it shows. No prompt takes it for an answer."""
_GOOGLE_OUTPUT = ("--benchmark_out=", "--benchmark_out_format=")


class Process:
    def __init__(self, spec: Spec, is_live: bool, words: Sequence[str], variables: Mapping[str, str] = {}) -> None:
        """If it `is_live`, its Python timers are taken over."""
        self._spec, self._held = spec, ExitStack()
        self._folder = Path(tempfile.mkdtemp(dir=Path(spec.survey).parent))
        self._held.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self.output, self.rows = self._folder / "output", self._folder / "rows"
        self.rows.touch()
        self.reports = bytearray()
        """The JSON that native harnesses wrote. It comes through a pipe, as a script may run several of them."""
        self.seconds = 0.0
        self._waiting: Connection | None = None
        self._open_channels()
        tree = self._folder / "project"
        _copy_tree(Path(spec.tree), tree, spec.linked)
        self._start(words, tree / spec.folder, {**self._variables(tree, is_live), **variables})

    def next_event(self) -> list[Any] | None:
        """The next thing that the command tells, which `ask` or `answer` follows. None once it has ended well."""
        self._hang_up()
        if self._wait_for(self._listener) is None:
            return None
        self._waiting = Connection(self._listener.accept()[0].detach())
        return self._receive()

    def ask(self, *request: object) -> list[Any]:
        self.answer(*request)
        return self._receive()

    def answer(self, *message: object) -> None:
        assert self._waiting is not None
        with suppress(ConnectionError):  # The next wait says how it ended.
            send(self._waiting, *message)

    def has_another_caller(self) -> bool:
        return bool(wait([self._listener], 0))

    def failure(self, what: str, symptom: str = "") -> Failed:
        """`what` goes after the command's text."""
        with self.output.open("rb") as file:
            file.seek(max(0, self.output.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").strip().splitlines()
        tail = "\n".join(lines[-_TAIL_LINES:]).replace(f"{self._folder}/project/", "")
        return Failed(f"`{self._spec.command.text}` {what}", tail, symptom)

    def close(self) -> None:
        self._hang_up()
        _signal_descendants(signal.SIGKILL)
        self._held.close()

    def _open_channels(self) -> None:
        self._listener = self._held.enter_context(socket.socket(socket.AF_UNIX))
        with short_address(str(self._folder / "socket")) as address:
            self._listener.bind(address)
        self._listener.listen()
        os.mkfifo(self._folder / "reports.json")
        self._pipe = os.open(self._folder / "reports.json", os.O_RDWR | os.O_NONBLOCK)
        self._held.callback(os.close, self._pipe)
        (self._folder / "input").write_bytes(_END_OF_INPUT)
        self._input = self._held.enter_context((self._folder / "input").open("rb", buffering=0))

    def _variables(self, tree: Path, is_live: bool) -> dict[str, str]:
        variables = {
            **os.environ,
            "PWD": os.path.normpath(tree / self._spec.folder),
            "MPLBACKEND": "agg",  # A plot's window would wait to be closed.
            "BENCHMARK_OUT": str(self._folder / "reports.json"),
            "BENCHMARK_OUT_FORMAT": "json",
            ROWS_VARIABLE: str(self.rows),
        }
        variables.pop(SOCKET_VARIABLE, None)
        if is_live:
            plugins = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), PYTEST_PLUGIN]))
            variables |= {SOCKET_VARIABLE: str(self._folder / "socket"), TREE_VARIABLE: str(tree)}
            variables["PYTEST_PLUGINS"] = plugins
        return variables

    def _start(self, words: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        words = [word for word in words if not word.startswith(_GOOGLE_OUTPUT)]
        words += ["--json", str(self._folder / "reports.json")] if self._spec.is_nvbench else []
        self._ended, writer = (self._held.enter_context(end) for end in socket.socketpair())
        with self.output.open("ab") as output:
            started = time.perf_counter()
            try:
                self._child = subprocess.Popen(
                    words, cwd=folder, env=variables, stdin=self._input, stdout=output, stderr=output
                )
            except OSError as error:
                missing = f"the folder {self._spec.folder}" if not folder.is_dir() else words[0]
                failure = self.failure(f"cannot be started ({missing}: {error.strerror})")
                self._held.close()
                raise failure from error

        def await_end() -> None:
            self._child.wait()
            self.seconds = time.perf_counter() - started
            writer.send(b".")

        watcher = threading.Thread(target=await_end, daemon=True)
        watcher.start()
        self._held.callback(watcher.join)
        self._held.callback(self._child.kill)

    def _receive(self) -> list[Any]:
        assert self._waiting is not None
        with suppress(EOFError, ConnectionError):
            if self._wait_for(self._waiting):
                return receive(self._waiting)
        self._wait_for(None)
        raise self.failure("ended in the middle of a timing", "crash")

    def _wait_for(self, source: Any) -> Any:
        """`source` once it can be read, or None if the command has ended well."""
        deadline = time.monotonic() + self._spec.timeout
        while time.monotonic() < deadline:
            ready = wait([self._ended, self._pipe, *([source] if source else [])], _WATCH_SECONDS)
            self._watch()
            if source in ready:
                return source
            if self._ended in ready:
                self._check_status()
                return None
        if self._waiting:
            _signal_descendants(STACK_SIGNAL)
            time.sleep(_STACK_SECONDS)
        raise self.failure(f"timed out after {self._spec.timeout:g} s; if it needs longer, raise --timeout", "timeout")

    def _watch(self) -> None:
        with suppress(BlockingIOError):
            while len(self.reports) <= _MOST_OUTPUT:
                self.reports += os.read(self._pipe, 1 << 16)
        if self._input.tell():
            raise self.failure(
                "reads standard input, which nobody answers; if it needs none, run it as sh -c '... </dev/null'"
            )
        if max(len(self.reports), self.output.stat().st_size, self.rows.stat().st_size) > _MOST_OUTPUT:
            raise self.failure(f"printed more than the limit of {_MOST_OUTPUT >> 20} MiB")

    def _check_status(self) -> None:
        code = self._child.returncode
        if code < 0:
            # The kernel's answer to a lack of memory is SIGKILL.
            symptom = "memory" if code == -signal.SIGKILL else "crash"
            raise self.failure(f"died of signal {-code}, {signal.strsignal(-code)}", symptom)
        if code:
            raise self.failure(f"failed with exit status {code}")

    def _hang_up(self) -> None:
        if self._waiting:
            self._waiting.close()
            self._waiting = None


def _copy_tree(tree: Path, copy: Path, linked: Sequence[str]) -> None:
    names = set(linked)

    def left_out(folder: str, entries: list[str]) -> list[str]:
        return [entry for entry in entries if os.path.relpath(os.path.join(folder, entry), tree) in names]

    shutil.copytree(tree, copy, symlinks=True, ignore=left_out)
    for name in linked:
        (copy / name).symlink_to(tree / name)


def _signal_descendants(number: int) -> None:
    """They share the worker's process group, so that the gate can suspend and end them with it."""
    for pid in _others_in_group():
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _others_in_group() -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != os.getpid() and os.getpgid(pid) == os.getpid():
                yield pid
