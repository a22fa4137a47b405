"""The script's end of its talk with a worker. At each timing it connects, and does as it is told until `resume`."""

from __future__ import annotations

import faulthandler
import gc
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from kernelwatch.errors import one_line
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send, short_address
from kernelwatch.worker.live.benchmark import LiveBenchmark, shift_placement
from kernelwatch.worker.live.hooks import SOCKET_VARIABLE
from kernelwatch.worker.live.sites import is_tuning, surroundings
from kernelwatch.worker.live.timed import Site, Timed
from kernelwatch.worker.traces import user_trace
from kernelwatch.worker.tuning import share_tuning

_SOCKET = os.environ.get(SOCKET_VARIABLE, "")
_this_thread = threading.local()

share_tuning()
faulthandler.register(STACK_SIGNAL, file=2)


def is_benchmark() -> bool:
    """Whether a timer's call is one to take over. One that a timed callable or an autotuner makes is not."""
    return not getattr(_this_thread, "is_timing", False) and not is_tuning()


def take_over(timed: Timed, describe: Callable[[], Site]) -> list[float]:
    """Returns samples in seconds per call. What the callable raises reaches the script, which may expect it."""
    benchmark = LiveBenchmark(timed)
    surroundings.timings += 1
    with _connected() as worker, _timing():
        send(worker, "timing", describe())
        request = ""
        while request != "resume":
            request, *arguments = _next_request(worker)
            try:
                answer = getattr(benchmark, request)(*arguments)
            except BaseException as error:
                send(worker, "raised", one_line(error), user_trace(error))
                raise
            send(worker, "ok", answer)
    return benchmark.values


def report_untimed(site: Site) -> None:
    """For a result that the script has got in a way of its own."""
    with _connected() as worker:
        send(worker, "untimed", site)
        _next_request(worker)


def wait_for_device() -> None:
    """As CUDA starts. A script can so be started early, and import its libraries while another has the GPU."""
    if not getattr(_this_thread, "is_timing", False):
        with _connected() as worker:
            send(worker, "device", None)
            _next_request(worker)
    # The search for loaded kernels, and each collection, then skips the million objects of the imports.
    gc.freeze()
    shift_placement()


@contextmanager
def _connected() -> Iterator[Connection]:
    with socket.socket(socket.AF_UNIX) as plain, short_address(_SOCKET) as address:
        plain.settimeout(None)
        plain.connect(address)
        connection = Connection(plain.detach())
    with connection:
        yield connection


@contextmanager
def _timing() -> Iterator[None]:
    """Without a tracer such as coverage's, which would be timed too."""
    tracer, _this_thread.is_timing = sys.gettrace(), True
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
        _this_thread.is_timing = False


def _next_request(worker: Connection) -> list[str]:
    try:
        return receive(worker)
    except (EOFError, ConnectionError):
        os._exit(1)  # An exception might be caught, and the script run on with nobody to stop it.
