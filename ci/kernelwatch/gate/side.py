"""The gate's handles on one side's processes. `worker/server.py` is the other end."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.setup_cache import SetupCaches
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send
from kernelwatch.results.recording import Observation, Symptom

_IMPORT_SECONDS = 600
_STACK_SECONDS = 0.2


@dataclass(eq=False)
class Side:
    """One revision in one environment under one suite: a parent process, from which workers are forked."""

    name: str
    python: str
    variables: dict[str, str]
    suite: Path
    left_out: Sequence[str]
    """The modules of the suite that are not to be imported."""
    folder: Path
    log: Path
    launch_method: str
    default_timeout: float
    unbuilt: Observation | None = None
    """Why there is no code to run, if there is none."""
    workers: set[int] = field(default_factory=set)
    _caches: SetupCaches = field(default_factory=SetupCaches)
    _process: subprocess.Popen[bytes] | None = None
    _listing: Listing | None = None
    _names_like: Listing | None = None
    _generation: int = 0
    _ready: bool = False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, generation: int) -> None:
        """Start a new parent, and do not wait for it. Parents of one generation hash strings alike."""
        self.close()
        if self.unbuilt:
            return
        self._generation, self._log_start, self._home = generation, self.log.stat().st_size, self.new_folder()
        self._control, theirs = Pipe()
        mode = "bare" if self.launch_method == "spawn" else "preload"
        with theirs, self.log.open("ab") as output:
            self._process = subprocess.Popen(
                [
                    self.python,
                    "-m",
                    "kernelwatch.worker.server",
                    str(theirs.fileno()),
                    self.suite,
                    mode,
                    *self.left_out,
                ],
                cwd=self._home,
                env={"PYTHONHASHSEED": str(generation)} | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def wait(self) -> None:
        """Until the parent has imported the suite."""
        if self.unbuilt:
            raise Fault(self.unbuilt)
        if self._ready:
            return
        if not self.is_running:
            self.start(self._generation)
        try:
            if not self._control.poll(_IMPORT_SECONDS):
                message = f"importing the suite took over {_IMPORT_SECONDS} s"
                raise Fault(self.failure(message, self._log_start, "timeout"))
            (is_fit_to_fork,) = receive(self._control)
        except (EOFError, ConnectionError):
            raise Fault(self.failure("the process died as it imported the suite", self._log_start, "crash")) from None
        self._ready = True
        if not is_fit_to_fork and self.launch_method == "auto":
            self.launch_method = "spawn"
            self.start(self._generation)
            self.wait()

    def request_once(self, timeout: float, verb: str, *arguments: Any) -> Any:
        """Of a worker that does nothing else."""
        with closing(Worker(self)) as worker:
            return worker.request(timeout, verb, *arguments)

    @property
    def listing(self) -> Listing:
        return self._listing or self.list_suite()

    def list_suite(self) -> Listing:
        """An import that fails is tried once more, as a flake would leave its benchmarks unseen."""
        listing = self._list_once()
        if any(seen.symptom != "timeout" for seen in listing.import_errors.values()) and not self.unbuilt:
            self.close()
            listing = max(listing, self._list_once(), key=lambda one: len(one.entries))
        self._listing = listing.named_like(self._names_like) if self._names_like else listing
        return self._listing

    def name_like(self, other: Listing) -> None:
        self._names_like = other
        self._listing = self._listing and self._listing.named_like(other)

    def _list_once(self) -> Listing:
        try:
            return Listing.from_json(self.request_once(_IMPORT_SECONDS, "listing"))
        except Fault as fault:
            return Listing(import_errors={"": fault.seen})

    def timeout_of(self, name: str) -> float:
        return self.listing.entries[name].timeout or self.default_timeout

    def new_folder(self, inside: Path | None = None) -> Path:
        return Path(tempfile.mkdtemp(dir=inside or self.folder))

    def cache_folder(self, name: str) -> Path:
        """As a benchmark's `setup_cache` left it, which runs once for all that share it."""
        return self._caches.folder(str(self.listing.entries[name].cache), lambda: self._fill_cache(name))

    def _fill_cache(self, name: str) -> Path:
        entries = self.listing.entries
        entry, folder = entries[name], self.new_folder()
        users = (
            one.cache_timeout or self.timeout_of(user) for user, one in entries.items() if one.cache == entry.cache
        )
        self.request_once(max(users), "cache", name, entry.module, entry.choice, str(folder))
        return folder

    def failure(self, message: str, log_start: int, symptom: Symptom) -> Observation:
        return Observation("failed", message, read_from(self.log, log_start), symptom=symptom)

    def ask(self, verb: str, argument: Any, descriptor: int | None = None) -> int:
        assert self._process is not None
        try:
            send(self._control, verb, argument)
            if descriptor is not None:
                send_handle(self._control, descriptor, self._process.pid)
            return int(receive(self._control)[0])
        except (EOFError, ConnectionError) as error:
            raise KernelwatchError(f"the process for {self.name} ended early; see {self.log}") from error

    def close(self) -> None:
        if self._process is None:
            return
        for group in (*self.workers, self._process.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        self._process.wait()
        self._control.close()
        self.workers.clear()
        shutil.rmtree(self._home, ignore_errors=True)
        self._process, self._ready = None, False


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
