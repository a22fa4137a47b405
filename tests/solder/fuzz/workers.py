"""Forked processes that run one task at a time, so that a crash or a hang costs only that task."""

import contextlib
import multiprocessing
import os
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import wait

# Some of torch's imports ask whether there is a GPU. Asked of the driver, that would spoil CUDA for every fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


@dataclass(frozen=True)
class Lost:
    kind: str
    detail: str


class Workers:
    def __init__(self, patience):
        self.patience = patience
        self.processes, self.busy = {}, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in list(self.processes):
            self.end(pipe)

    def submit(self, key, function, *args):
        """Starts a worker if none is idle."""
        pipe = next((pipe for pipe in self.processes if pipe not in self.busy), None) or self.start()
        pipe.send((function, args))
        self.busy[pipe] = key, time.monotonic() + self.patience

    def collect(self):
        """The key and the result of the next task to end."""
        oldest = next(iter(self.busy))
        ready = wait(list(self.busy), max(self.busy[oldest][1] - time.monotonic(), 0))
        pipe = ready[0] if ready else oldest
        key, _ = self.busy.pop(pipe)
        if not ready:
            self.end(pipe)
            return key, Lost("hang", f"no answer within {self.patience:g} s")
        try:
            return key, pipe.recv()
        except (EOFError, ConnectionError):
            self.processes[pipe].join(5)
            status = self.end(pipe)
            return key, Lost("crash", signal.strsignal(-status) if status < 0 else f"exit status {status}")

    def call(self, function, *args):
        self.submit(None, function, *args)
        return self.collect()[1]

    def start(self):
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = self.processes[ours] = context.Process(target=serve, args=(theirs, [ours, *self.processes]))
        process.start()
        theirs.close()
        return ours

    def end(self, pipe):
        process = self.processes.pop(pipe)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode


def serve(pipe, inherited):
    os.setsid()  # A group of its own, so that ending it also ends a compiler that it started.
    for other in inherited:
        other.close()  # Or it would never notice that the parent has gone.
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        pipe.send(function(*args))
