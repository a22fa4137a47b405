"""The gate's handle on a process that measures. `worker/requests.py` lists what it can be asked."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import msgspec

from kernelwatch.fingerprint import Fingerprint, inline_kernels
from kernelwatch.gate.faults import Fault
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send
from kernelwatch.portable.children import REPORTS_VARIABLE
from kernelwatch.results.recording import Observation, Symptom

if TYPE_CHECKING:
    from kernelwatch.gate.side import Side

_STACK_SECONDS = 0.2
_QUEUES_VARIABLE = "CUDA_DEVICE_MAX_CONNECTIONS"
"""A CUDA context with one work queue, not the usual eight, starts and ends in under half the time."""

T = TypeVar("T")


class Waiting(NamedTuple):
    """A worker's word that it is about to tune, and will go on once it has the GPU to itself."""

    shares_timings: bool


class Worker:
    """One side of one replicate. Its process is forked on first use, and again after any fault."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._pid: int | None = None
        self._module: str | None = None
        self._set_up_for: str | None = None
        """The benchmark whose `setup` it holds."""
        self._is_starting = False
        self.needs_one_queue = False
        """Whether all that its next process will launch is known to run in series."""
        self.prepared: object = None
        """What came of `prepare_ahead`, until it is asked for: an answer, a `Fault` or `Waiting`."""
        self._ahead_for: str | None = None
        self._fitness: Literal["unknown", "asked", "fit"] = "unknown"

    @property
    def is_alive(self) -> bool:
        return self._pid is not None

    def prepare(self, name: str, is_regular: bool = False) -> None:
        """Ask it to make a benchmark ready to be timed. `is_regular` is as a `Trial` has it."""
        capabilities = self.side.listing.entries[name].capabilities
        if self._ahead_for == name and self.prepared is not None:
            self._ahead_for = None
            if isinstance(self.prepared, Waiting):
                self.send("go on")
        elif "surveyed" in capabilities:
            self._open("prepare_with", name, capabilities)
        else:
            self._open("prepare_regular" if is_regular else "prepare", name)

    def prepare_ahead(self, name: str, may_tune: bool, is_regular: bool) -> None:
        """Start what `prepare` would ask for, while other workers use the GPU."""
        self._open("prepare_among_others" if may_tune else "prepare_regular" if is_regular else "prepare", name)
        self._ahead_for = name

    def await_preparation(self, timeout: float, since: float) -> None:
        """`since` is when the time began to count, by the monotonic clock."""
        if name := self._ahead_for:
            try:
                prepared = self._answer(timeout, spent=time.monotonic() - since)
            except Fault as fault:
                prepared = fault
            self.prepared, self._ahead_for = prepared, name
            self.pause()

    def ask_whether_fit_for(self, name: str) -> None:
        """The first half of `is_fit_for`, so that many workers can work it out at once."""
        if self._fitness == "unknown" and self._pid is not None and self._could_share(name):
            self.send("has_changed_process")
            self._fitness = "asked"

    def is_fit_for(self, name: str) -> bool:
        """Whether the benchmark can share its process, and could not tell that from a new one."""
        if self._pid is None:
            return True
        try:
            self.ask_whether_fit_for(name)
            if self._fitness == "asked":
                self._fitness = "unknown" if self.receive(bool, self.side.timeout_of(name)) else "fit"
        except Fault:  # The next benchmark is not to blame.
            return False
        return self._fitness == "fit" and self._could_share(name)

    def start_ahead(self, is_background: bool) -> None:
        """Have it start its command, or else CUDA's driver. It then waits to be told of a benchmark."""
        self.send("start_ahead", is_background)
        self._is_starting = True

    def await_start(self) -> None:
        if self._is_starting:
            self._is_starting = False
            self._answer(self.side.in_time(self.side.default_timeout))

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
        self.await_start()
        self._start()
        self.prepared, self._ahead_for, self._fitness = None, None, "unknown"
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

    def kill(self) -> None:
        """The first half of `close`, unless it holds a `setup`. A process takes a while to let go of a GPU."""
        if not self._set_up_for:
            self._signal(signal.SIGKILL)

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

    def _answer(self, timeout: float, spent: float = 0) -> object:
        prepared, self.prepared = self.prepared, None
        if isinstance(prepared, Fault):
            raise prepared
        if prepared is not None:
            return prepared
        try:
            if not self._connection.poll(max(timeout - spent, 0)):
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
        if status == "waiting":
            return Waiting(value)
        if status in ("wrong", "failed"):
            # Its memory or its CUDA context may be damaged.
            self.close()
        if status != "ok":
            raise Fault(Observation(status, value, trace, symptom=symptom))
        return value

    def _end(self) -> int:
        """End the process, and return its exit code."""
        self._set_up_for, self._is_starting = None, False
        self.prepared, self._ahead_for, self._fitness = None, None, "unknown"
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
        if not self.is_fit_for(name):
            self.close()
        self._module = self.side.listing.entries[name].module

    def _could_share(self, name: str) -> bool:
        entry = self.side.listing.entries[name]
        # Unless the whole suite was imported before the fork, asv would import this module alone.
        has_other_imports = self.side.launch_method == "spawn" and entry.module != self._module
        is_busy = bool(self._set_up_for) or isinstance(self.prepared, Waiting)
        return "shared process" in entry.capabilities and not (is_busy or has_other_imports)

    def _start(self) -> None:
        if self._pid is None:
            self.side.wait()
            self._scratch = self.side.new_folder()
            self._connection, theirs = Pipe()
            with theirs:
                reports = self.side.new_folder(self._scratch)
                variables = {REPORTS_VARIABLE: str(reports)}
                if self.needs_one_queue:
                    variables[_QUEUES_VARIABLE] = self.side.variables.get(_QUEUES_VARIABLE, "1")
                self._pid = self.side.ask("fork", variables, descriptor=theirs.fileno())
            self.side.workers.add(self._pid)

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, number)


Pair = Mapping[str, Worker]
"""One replicate's workers, by side."""


def close_pairs(pairs: Iterable[Pair]) -> None:
    close_workers([worker for pair in pairs for worker in pair.values()])


def close_workers(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.close()
