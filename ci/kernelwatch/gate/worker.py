"""The gate's handle on a process that measures. `worker/verbs.py` has what it can be asked."""

from __future__ import annotations

import os
import shutil
import signal
import time
from contextlib import suppress
from multiprocessing import Pipe
from typing import TYPE_CHECKING, Any

from kernelwatch.gate.faults import Fault
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send
from kernelwatch.results.recording import Observation, Symptom

if TYPE_CHECKING:
    from kernelwatch.gate.side import Side

_STACK_SECONDS = 0.2


class Worker:
    """One side of one replicate. Its process is forked on first use, and again after any fault."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._pid: int | None = None
        self._module: str | None = None
        self._set_up_for: str | None = None
        """A kernel benchmark whose `setup` it holds."""

    def prepare(self, name: str) -> None:
        """Ask it to make a benchmark ready to be timed."""
        self._open("prepare", name)

    def set_up(self, name: str) -> None:
        """Run a kernel benchmark's `setup`, and no more."""
        self._open("set_up", name)
        self.receive(self.side.timeout_of(name))

    def tear_down(self) -> None:
        """Run a kernel benchmark's `teardown`, and end the process, in which its `setup` may have changed anything."""
        name, self._set_up_for = self._set_up_for, None
        if name:
            self.request(self.side.timeout_of(name), "tear_down")
            self._end()

    def preview(self, name: str, arch: str | None) -> None:
        """Ask it what a kernel benchmark would launch."""
        self._make_fit_for(name)
        self.send("preview", name, self.side.listing.entries[name].module, arch)

    def send(self, verb: str, *arguments: Any) -> None:
        self._start()
        self._log_start = self.side.log.stat().st_size
        self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # `receive` says how it died.
            send(self._connection, verb, *arguments)

    def receive(self, timeout: float) -> Any:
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

    def request(self, timeout: float, verb: str, *arguments: Any) -> Any:
        self.send(verb, *arguments)
        return self.receive(timeout)

    def pause(self) -> None:
        """Until the next request. Idle OpenMP threads spin, on the very cores where the other side is timed."""
        self._signal(signal.SIGSTOP)

    def close(self) -> None:
        with suppress(Fault):
            self.tear_down()
        self._end()

    def _end(self) -> int:
        """End the process, and return its exit code."""
        self._set_up_for = None
        if self._pid is None:
            return 0
        pid, self._pid = self._pid, None
        code = self.side.ask("end", pid)
        self.side.workers.discard(pid)
        self._connection.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return code

    def _open(self, verb: str, name: str) -> None:
        """In a new working folder, as under asv."""
        entry = self.side.listing.entries[name]
        self._make_fit_for(name)
        cache = self.side.cache_folder(name) if entry.cache else None
        self._start()
        self.send(verb, name, entry.module, entry.choice, str(cache or self.side.new_folder(self._scratch)))
        self._set_up_for = name if entry.kernel and entry.has_setup else None

    def _make_fit_for(self, name: str) -> None:
        """Under asv each benchmark has a process of its own. Kernels keep theirs, unless they could tell."""
        entry = self.side.listing.entries[name]
        # Unless the whole suite was imported before the fork, asv would import this module alone.
        has_other_imports = self.side.launch_method == "spawn" and entry.module != self._module
        self._module = entry.module
        if not entry.kernel or self._set_up_for or has_other_imports or self._is_spent(self.side.timeout_of(name)):
            self.close()

    def _is_spent(self, timeout: float) -> bool:
        try:
            return self._pid is not None and self.request(timeout, "is_spent")
        except Fault:  # That is no fault of the benchmark to come.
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
