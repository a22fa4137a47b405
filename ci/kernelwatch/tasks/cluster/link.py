"""Starts the driver process, has it join or start a cluster, and calls it."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.workspace import cleaning_up
from kernelwatch.tasks.cluster.local import LOOPBACK, NO_REPORTS, local_variables
from kernelwatch.tasks.cluster.options import ADDRESS

_REACH_SECONDS = 5
_JOIN_SECONDS = 30
_START_SECONDS = 120
_ANSWER_SECONDS = 600
# Not TMPDIR, as Ray's sockets lie in there and a socket's path is limited to 107 bytes.
_SCRATCH = "/tmp"
_NO_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
"""Under `uv run`, Ray would send the nodes the whole current folder, with any secrets in it."""


@dataclass(frozen=True)
class Link:
    connection: Connection
    folder: Path

    def call(self, method: str, *arguments: object, problem: str = "", seconds: float = _ANSWER_SECONDS) -> Any:
        """Calls a method of `Driver`. `problem` starts the error."""
        problem = problem or "lost the Ray cluster"
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(seconds):
                raise KernelwatchError(f"{problem}: no answer in {seconds:g} s")
            has_failed, answer = self.connection.recv()
        except (EOFError, OSError) as error:
            raise KernelwatchError(f"{problem}: its driver has ended", read_from(self.folder / "log", 0)) from error
        if has_failed:
            raise KernelwatchError(f"{problem}: {answer}")
        return answer


@contextmanager
def start_cluster(devices: Sequence[str]) -> Iterator[Link]:
    """On this machine, with these entries of CUDA_VISIBLE_DEVICES. It ends with the block, or with this process."""
    # Ray's own settings are for some other cluster, and might open this one up.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with _driver(variables | local_variables() | {"CUDA_VISIBLE_DEVICES": ",".join(devices)}, patience=0) as link:
        link.call("start", link.folder, len(devices), problem="cannot start Ray", seconds=_START_SECONDS)
        yield link


@contextmanager
def join_cluster(address: str) -> Iterator[Link]:
    variables, problem = dict(os.environ) | NO_REPORTS, f"cannot join the Ray cluster at {address}"
    if match := ADDRESS.fullmatch(address):
        host = match["host"].strip("[]")
        # Ray would try again for minutes.
        try:
            socket.create_connection((host, int(match["port"])), _REACH_SECONDS).close()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise KernelwatchError(f"cannot reach the Ray cluster at {address}: {reason}") from error
        if host in ("localhost", "127.0.0.1", "::1"):
            variables |= LOOPBACK
        if not match["client"]:
            problem += " (from a machine that is none of its nodes, use ray://HOST:10001)"
    with _driver(variables, patience=2) as link:
        link.call("connect", address, problem=problem, seconds=_JOIN_SECONDS)
        yield link


@contextmanager
def _driver(variables: Mapping[str, str], patience: float) -> Iterator[Link]:
    """At the end it has `patience` seconds to take its leave. Then it is killed, with all that it has started."""
    folder = Path(mkdtemp(prefix="kernelwatch-", dir=_SCRATCH))
    ours, theirs = Pipe()
    with cleaning_up(folder) as mark:
        with theirs, (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kernelwatch.tasks.cluster.driver", str(theirs.fileno())],
                env={**variables, **_NO_UPLOAD, mark: "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            with ours:
                yield Link(ours, folder)
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(patience)
            process.kill()
            process.wait()
