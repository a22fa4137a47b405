"""Processes that keep their state between requests, so that they can compile side by side and be timed in turn."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_CONTEXT = multiprocessing.get_context("forkserver")
# Imported once, and not counted as compile time. Neither compiler's own modules are among them.
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "transformers.modeling_utils", "timm", "torchvision"])


class Worker:
    def __init__(self) -> None:
        self._process = ProcessPoolExecutor(1, _CONTEXT)

    def ask(self, function: Callable[..., R], *arguments: Any) -> R:
        """Raises a RuntimeError if the function fails or the process dies."""
        return self._process.submit(_with_plain_errors, function, *arguments).result()

    def close(self) -> None:
        self._process.shutdown(wait=False)


def _with_plain_errors(function: Callable[..., R], *arguments: Any) -> R:
    try:
        return function(*arguments)
    except Exception as error:  # Dynamo's own cannot be pickled.
        raise RuntimeError(summary(error)) from error


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def share_out(slots: Iterable[T], jobs: Iterable[Any], work: Callable[[T, Any], R]) -> list[R]:
    """Gives each job to the first slot that is free."""
    free: SimpleQueue[T] = SimpleQueue()
    for slot in slots:
        free.put(slot)

    def run(job: Any) -> R:
        slot = free.get()
        try:
            return work(slot, job)
        finally:
            free.put(slot)

    with ThreadPoolExecutor(free.qsize()) as threads:
        return list(threads.map(run, jobs))


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))
