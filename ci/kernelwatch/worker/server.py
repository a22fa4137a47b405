"""One side's fork server. It imports the suite once, and forks a worker whenever the gate asks for one.

Run as `python -m kernelwatch.worker.server FD SUITE preload|bare [MODULE...]`. SUITE is an asv suite's folder, of which
the modules are left out, or a file that describes a command. A message from the gate is `(request, *arguments)`.
"""

from __future__ import annotations

import faulthandler
import gc
import os
import re
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.portable.channel import STACK_SIGNAL, receive, send
from kernelwatch.portable.children import report_scripts
from kernelwatch.suite import BadValue, Failed, NoValue, Skipped
from kernelwatch.worker.asv_suite import AsvSuite
from kernelwatch.worker.footprint import host_bytes
from kernelwatch.worker.preload import preload_for, writing_installed_bytecode
from kernelwatch.worker.requests import Requests
from kernelwatch.worker.traces import user_trace

_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ALLOC_FAILED|allocate memory", re.IGNORECASE)
_DEVICE_FAULT = re.compile(r"illegal (memory access|instruction|address)|misaligned address|device-side assert")


def serve(control: Connection, requests: Requests, preload: bool) -> None:
    """The first message tells whether the suite's import left this process fit to fork, and what memory it took."""
    home = os.getcwd()
    if preload:
        with writing_installed_bytecode():
            preload_for(requests.contents())
    # Collections in the workers then skip the million objects of torch, and leave their pages shared.
    gc.freeze()
    # Threads do not survive a fork, and what was done to this folder would be lost in a benchmark's own.
    is_fit = len(os.listdir("/proc/self/task")) == 1 and os.getcwd() == home and not os.listdir(home)
    send(control, is_fit, host_bytes())
    while True:
        request, argument = receive(control)
        send(control, _fork(control, requests, variables=argument) if request == "fork" else _end(pid=argument))


def _fork(control: Connection, requests: Requests, variables: dict[str, str]) -> int:
    with Connection(recv_handle(control)) as connection:
        os.set_inheritable(connection.fileno(), False)
        if pid := os.fork():
            # A group of its own, so that what it starts is stopped and ended with it.
            os.setpgid(pid, pid)
            return pid
        try:
            control.close()
            # Or a benchmark's own forks would keep it open, and hide this process's death.
            os.register_at_fork(after_in_child=connection.close)
            os.environ.update(variables)
            report_scripts()
            _work(connection, requests)
        finally:
            os._exit(1)


def _end(pid: int) -> int:
    """Its exit status, or minus the signal that ended it."""
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    status = os.waitpid(pid, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _work(connection: Connection, requests: Requests) -> None:
    """Answer each request with `(status, value or message, traceback, symptom)`, as an `Observation` has them."""
    requests.gate = connection
    while True:
        request, *arguments = receive(connection)
        try:
            send(connection, "ok", getattr(requests, request)(*arguments), "", "")
        except Skipped as reason:
            send(connection, "skipped", str(reason), "", "")
        except NoValue as reason:
            send(connection, "skipped", str(reason), "", "nan")
        except BadValue as error:
            send(connection, "failed", str(error), "", "value")
        except Failed as error:
            send(connection, "failed", str(error), error.trace, error.symptom or _symptom(f"{error} {error.trace}"))
        except BaseException as error:
            # By name, because its module needs a newer Python than a plain suite does.
            if any(kind.__name__ == "WrongResult" for kind in type(error).__mro__):
                send(connection, "wrong", str(error), "", "")
            else:
                print(f"While asked to {request} {arguments}:\n{traceback.format_exc()}", file=sys.stderr)
                symptom = "origin" if isinstance(error, KernelwatchError) else _symptom(one_line(error))
                send(connection, "failed", one_line(error), user_trace(error), symptom)


def _symptom(message: str) -> str:
    if _OUT_OF_MEMORY.search(message):
        return "memory"
    return "crash" if _DEVICE_FAULT.search(message) else ""


def _requests(suite: Path, left_out: list[str]) -> Requests:
    if not suite.is_file():
        return Requests(AsvSuite(suite, left_out))
    from kernelwatch.worker.commands.suite import CommandRequests, CommandSuite  # Only these need Python 3.11.

    return CommandRequests(CommandSuite(suite))


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    descriptor, folder, mode, *left_out = sys.argv[1:]
    # A suite that parses arguments must not see these, nor its subprocesses keep the gate's socket open.
    del sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(descriptor)), _requests(Path(folder), left_out), preload=mode == "preload")
