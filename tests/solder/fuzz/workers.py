"""Processes that run one task at a time, so that a crash, a hang or a device assertion costs only that task."""

import contextlib
import logging
import multiprocessing
import os
import signal
import time
import warnings
from dataclasses import dataclass
from multiprocessing.connection import wait

import torch


@dataclass(frozen=True)
class Lost:
    kind: str
    detail: str


class Workers:
    def __init__(self, patience, on_gpu=False):
        # A fork starts sooner, but cannot use CUDA, which some of torch's imports wake in the parent.
        self.patience, self.method = patience, "spawn" if on_gpu else "fork"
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
            result, is_spoiled = pipe.recv()
        except (EOFError, ConnectionError):
            self.processes[pipe].join(5)
            status = self.end(pipe)
            return key, Lost("crash", signal.strsignal(-status) if status < 0 else f"exit status {status}")
        if is_spoiled:
            self.end(pipe)
        return key, result

    def call(self, function, *args):
        self.submit(None, function, *args)
        return self.collect()[1]

    def start(self):
        context = multiprocessing.get_context(self.method)
        ours, theirs = context.Pipe()
        inherited = [ours, *self.processes] if self.method == "fork" else []
        process = self.processes[ours] = context.Process(target=serve, args=(theirs, inherited))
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


def quieten():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)  # torch logs a traceback for errors that it also raises.


def has_lost_its_gpu():
    """After a device assertion every CUDA call fails, so each later task would seem to fail in eager too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def serve(pipe, inherited):
    quieten()
    os.setsid()  # A group of its own, so that ending it also ends a compiler that it started.
    for other in inherited:
        other.close()  # Or it would never notice that the parent has gone.
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        pipe.send((function(*args), has_lost_its_gpu()))
