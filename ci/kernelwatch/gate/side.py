"""The gate's handle on one side's fork server. `worker/server.py` is the other end."""

import math
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.setup_cache import SetupCaches
from kernelwatch.gate.worker import Worker
from kernelwatch.portable.channel import receive, send
from kernelwatch.results.recording import Observation, Symptom
from kernelwatch.suite import Contents

_IMPORT_SECONDS = 600
_GRACE_SECONDS = 1
"""Past a deadline, enough for a `teardown` or for ending a worker."""

T = TypeVar("T")


@dataclass(eq=False)
class Side:
    """One revision in one environment under one suite: a fork server, which starts its workers."""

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
    launcher: Sequence[str] = ()
    """A command that the server runs under."""
    deadline: float = math.inf
    """By the monotonic clock. No answer is awaited for long after it."""
    workers: set[int] = field(default_factory=set)
    import_seconds: float = 0
    """How long its first server took to import the suite."""
    import_bytes: int = 0
    """The memory that it took for that."""
    copies: "list[Side]" = field(default_factory=list)
    """Those that `with_own_server` has made."""
    caches: SetupCaches = field(default_factory=SetupCaches)
    _process: subprocess.Popen[bytes] | None = None
    _listing: Listing | None = None
    _names_like: Listing | None = None
    _generation: int = 0
    _ready: bool = False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def has_answered(self) -> bool:
        """Whether `wait` would return at once."""
        return self.is_running and (self._ready or self._control.poll())

    def under(self, launcher: Sequence[str], variables: Mapping[str, str], deadline: float) -> "Side":
        """The same side, with a server of its own that runs under a command such as a profiler."""
        # This side has shown that its suite is fit to fork. A launcher's own threads would hide that.
        method = "forkserver" if self.launch_method == "auto" else self.launch_method
        unstarted = replace(self.listed(self.listing), launch_method=method)
        return replace(unstarted, launcher=launcher, variables={**self.variables, **variables}, deadline=deadline)

    def listed(self, listing: Listing) -> "Side":
        """The same side with other series, and a server of its own."""
        return replace(self, workers=set(), copies=[], _process=None, _ready=False, _listing=listing)

    def with_own_server(self, generation: int) -> "Side":
        """The same side, with a server that has begun to start."""
        self.copies = [*(one for one in self.copies if one.is_running), self.listed(self.listing)]
        self.copies[-1].start(generation)
        return self.copies[-1]

    @property
    def all_workers(self) -> set[int]:
        return self.workers.union(*(one.workers for one in self.copies))

    def start_once(self) -> None:
        if not self.is_running:
            self.start(self._generation)

    def start(self, generation: int) -> None:
        """Start a new server, and do not wait for it. `generation` seeds its hashes, alike on base and head."""
        self.close()
        if self.unbuilt:
            return
        self._generation, self._log_start, self._home = generation, self.log.stat().st_size, self.new_folder()
        self._started = monotonic()
        self._control, theirs = Pipe()
        mode = "bare" if self.launch_method == "spawn" else "preload"
        server = [*self.launcher, self.python, "-m", "kernelwatch.worker.server"]
        with theirs, self.log.open("ab") as output:
            self._process = subprocess.Popen(
                [*server, str(theirs.fileno()), self.suite, mode, *self.left_out],
                cwd=self._home,
                env={"PYTHONHASHSEED": str(generation)} | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def wait(self) -> None:
        """Until the server has imported the suite."""
        if self.unbuilt:
            raise Fault(self.unbuilt)
        if self._ready:
            return
        self.start_once()
        try:
            if not self._control.poll(self.in_time(_IMPORT_SECONDS)):
                message = f"importing the suite took over {_IMPORT_SECONDS} s"
                raise Fault(self.failure(message, self._log_start, "timeout"))
            is_fit_to_fork, self.import_bytes = receive(self._control)
        except (EOFError, ConnectionError):
            raise Fault(self.failure("the process died as it imported the suite", self._log_start, "crash")) from None
        self._ready = True
        self.import_seconds = self.import_seconds or monotonic() - self._started
        if not is_fit_to_fork and self.launch_method == "auto":
            self.launch_method = "spawn"
            self.start(self._generation)
            self.wait()

    def request_once(self, kind: type[T], timeout: float, request: str, *arguments: Any) -> T:
        """Ask a new worker, and end it."""
        with closing(Worker(self)) as worker:
            return worker.request(kind, timeout, request, *arguments)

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

    def adopt(self, listing: Listing) -> None:
        self._listing = listing

    def name_like(self, other: Listing) -> None:
        self._names_like = other
        self._listing = self._listing and self._listing.named_like(other)

    def _list_once(self) -> Listing:
        try:
            return Listing.of(self.request_once(Contents, _IMPORT_SECONDS, "contents"))
        except Fault as fault:
            return Listing(import_errors={"": fault.observation})

    def timeout_of(self, name: str) -> float:
        return self.in_time(self.listing.entries[name].timeout or self.default_timeout)

    def in_time(self, seconds: float) -> float:
        return min(seconds, max(self.deadline - monotonic(), _GRACE_SECONDS))

    def new_folder(self, inside: Path | None = None) -> Path:
        return Path(tempfile.mkdtemp(dir=inside or self.folder))

    def cache_folder(self, name: str) -> Path:
        """As a benchmark's `setup_cache` left it, which runs once for all that share it."""
        return self.caches.folder(str(self.listing.entries[name].cache), lambda: self.start_filling(name)())

    def start_filling(self, name: str) -> Callable[[], Path]:
        """Start a benchmark's `setup_cache`, and return a function that waits for its folder."""
        entries = self.listing.entries
        entry, folder, worker = entries[name], self.new_folder(), Worker(self)
        users = [user for user in entries if entries[user].cache == entry.cache]
        timeout = max(entries[user].cache_timeout or self.timeout_of(user) for user in users)
        worker.send("fill_cache", entry.series.name, entry.module, entry.combination, str(folder))

        def filled() -> Path:
            with closing(worker):
                worker.receive(object, timeout)
            return folder

        return filled

    def failure(self, message: str, log_start: int, symptom: Symptom) -> Observation:
        return Observation("failed", message, read_from(self.log, log_start), symptom=symptom)

    def ask(self, request: str, argument: Any, descriptor: int | None = None) -> int:
        assert self._process is not None
        try:
            send(self._control, request, argument)
            if descriptor is not None:
                send_handle(self._control, descriptor, self._process.pid)
            if self.deadline < math.inf and not self._control.poll(self.in_time(math.inf)):
                raise KernelwatchError(f"the process for {self.name} does not answer; see {self.log}")
            return int(receive(self._control)[0])
        except (EOFError, ConnectionError) as error:
            raise KernelwatchError(f"the process for {self.name} ended early; see {self.log}") from error

    def finish(self, timeout: float) -> None:
        """Like `close`, but the server gets time to end by itself, so that its launcher can write its results."""
        if self._process is not None and self._ready:
            self._control.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        self.close()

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
