"""The gate's handle on a process that measures. `worker/requests.py` lists what it can be asked."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kernelwatch.fingerprint import Fingerprint, inline_kernels
from kernelwatch.gate.faults import Fault
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send
from kernelwatch.results.recording import Observation, Symptom

if TYPE_CHECKING:
    from kernelwatch.gate.side import Side

_STACK_SECONDS = 0.2

T = TypeVar("T")


class Worker:
    """One side of one replicate. Its process is forked on first use, and again after any fault."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._pid: int | None = None
        self._module: str | None = None
        self._set_up_for: str | None = None
        """The benchmark whose `setup` it holds."""
        self._is_starting = False

    def prepare(self, name: str) -> None:
        """Ask it to make a benchmark ready to be timed."""
        capabilities = self.side.listing.entries[name].capabilities
        if "surveyed" in capabilities:
            self._open("prepare_with", name, capabilities)
        else:
            self._open("prepare", name)

    def start_ahead(self, is_background: bool) -> None:
        """Have it start its command, which then waits to be told of a benchmark."""
        self.send("start_ahead", is_background)
        self._is_starting = True

    def set_up(self, name: str) -> None:
        """Run a held `setup`, and no more."""
        self._open("set_up", name)
        self._answer(self.side.timeout_of(name))

    def tear_down(self) -> None:
        """If it holds a `setup`: run the `teardown` and end the process, in which anything may have changed."""
        name, self._set_up_for = self._set_up_for, None
        if name:
            self.request(object, self.side.timeout_of(name), "tear_down")
            self._end()

    def preview(self, name: str, arch: str | None) -> None:
        """Ask it what a benchmark would launch."""
        entry = self.side.listing.entries[name]
        self._make_fit_for(name)
        self.send("preview", entry.series.name, entry.module, entry.combination, arch)

    def send(self, request: str, *arguments: Any) -> None:
        if self._is_starting:
            self._is_starting = False
            self._answer(self.side.default_timeout)
        self._start()
        self._log_start = self.side.log.stat().st_size
        self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # `receive` says how it died.
            send(self._connection, request, *arguments)

    def receive(self, kind: type[T], timeout: float) -> T:
        return self._checked(self._answer(timeout), kind)

    def receive_fingerprint(self, timeout: float) -> Fingerprint | None:
        answer = self._answer(timeout)
        return self._checked(inline_kernels(answer), Fingerprint) if isinstance(answer, dict) else None

    def request(self, kind: type[T], timeout: float, request: str, *arguments: Any) -> T:
        """`kind` is the type of the answer."""
        self.send(request, *arguments)
        return self.receive(kind, timeout)

    def pause(self) -> None:
        """Until the next request. Idle OpenMP threads spin, on the very cores where the other side is timed."""
        self._signal(signal.SIGSTOP)

    def close(self) -> None:
        with suppress(Fault):
            self.tear_down()
        self._end()

    def _checked(self, answer: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(answer, kind)
        except msgspec.ValidationError as error:  # Parts of an answer come from the suite.
            self.close()
            raise Fault(Observation("failed", f"it gave an unusable {kind.__name__.lower()}: {error}")) from error

    def _answer(self, timeout: float) -> object:
        try:
            if not self._connection.poll(timeout):
                self._signal(STACK_SIGNAL)
                time.sleep(_STACK_SECONDS)
                self._end()
                raise Fault(self.side.failure(f"timed out after {timeout:g} s", self._log_start, "timeout"))
            status, value, trace, symptom = receive(self._connection)
        except (EOFError, ConnectionError):
            code = self._end()
            cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
            # The kernel's answer to a lack of memory is SIGKILL.
            kind: Symptom = "memory" if code == -signal.SIGKILL else "crash"
            raise Fault(self.side.failure(f"the process died ({cause})", self._log_start, kind)) from None
        if status in ("wrong", "failed"):
            # Its memory or its CUDA context may be damaged.
            self.close()
        if status != "ok":
            raise Fault(Observation(status, value, trace, symptom=symptom))
        return value

    def _end(self) -> int:
        """End the process, and return its exit code."""
        self._set_up_for, self._is_starting = None, False
        if self._pid is None:
            return 0
        pid, self._pid = self._pid, None
        code = self.side.ask("end", pid)
        self.side.workers.discard(pid)
        self._connection.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return code

    def _open(self, request: str, name: str, *others: object) -> None:
        """In a new working folder, as under asv."""
        entry = self.side.listing.entries[name]
        self._make_fit_for(name)
        cache = self.side.cache_folder(name) if entry.cache else None
        self._start()
        folder = cache or self.side.new_folder(self._scratch)
        self.send(request, entry.series.name, entry.module, entry.combination, str(folder), *others)
        self._set_up_for = name if "held setup" in entry.capabilities else None

    def _make_fit_for(self, name: str) -> None:
        """End the process unless the benchmark can share it, and could not tell that from a new one."""
        entry = self.side.listing.entries[name]
        # Unless the whole suite was imported before the fork, asv would import this module alone.
        has_other_imports = self.side.launch_method == "spawn" and entry.module != self._module
        self._module = entry.module
        can_share = "shared process" in entry.capabilities and not self._set_up_for and not has_other_imports
        if not can_share or self._has_changed(self.side.timeout_of(name)):
            self.close()

    def _has_changed(self, timeout: float) -> bool:
        try:
            return self._pid is not None and self.request(bool, timeout, "has_changed_process")
        except Fault:  # The next benchmark is not to blame.
            return True

    def _start(self) -> None:
        if self._pid is None:
            self.side.wait()
            self._scratch = self.side.new_folder()
            self._connection, theirs = Pipe()
            with theirs:
                reports = self.side.new_folder(self._scratch)
                self._pid = self.side.ask("fork", str(reports), descriptor=theirs.fileno())
            self.side.workers.add(self._pid)

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, number)


Pair = Mapping[str, Worker]
"""One replicate's workers, by side."""


def close_pairs(pairs: Iterable[Pair]) -> None:
    for pair in pairs:
        for worker in pair.values():
            worker.close()
