"""Starts the gate's worker processes by a fork, from a Python that has already imported what they need.

A gate run starts six Pythons or more, and on a toy project their imports take nearly all of its time.
A forked one runs the same code, with the same arguments, folder and environment. Only its hash seed is not new.
"""

import gc
import importlib
import os
import runpy
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from types import SimpleNamespace

_WORKER = "kernelwatch.worker.server"
_POPEN = subprocess.Popen


class ForkServer:
    def __init__(self, *imports):
        self._imports, self._process = imports, None

    def start(self, command, *, cwd, env, stdout, pass_fds, **_):
        """What `subprocess.Popen` does for `python -m MODULE` in a new session, as far as the gate needs it."""
        if self._process is None:
            self._start_server()
        (descriptor,) = pass_fds
        self._connection.send(("fork", list(map(str, command[2:])), str(cwd), dict(env), descriptor))
        for one in (stdout.fileno(), descriptor):
            send_handle(self._connection, one, self._process.pid)
        pid = self._connection.recv()
        return SimpleNamespace(pid=pid, wait=lambda: self._wait(pid))

    def close(self):
        if self._process is not None:
            self._connection.close()
            self._process.wait()

    def _start_server(self):
        self._connection, theirs = Pipe()
        command = [sys.executable, "-I", __file__, str(theirs.fileno()), *self._imports]
        with theirs:
            self._process = _POPEN(command, cwd="/", stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def _wait(self, pid):
        self._connection.send(("wait", pid))
        return self._connection.recv()


def forking_popen(choose_server):
    """A `subprocess.Popen` that leaves the gate's workers to a fork server, if `choose_server()` gives one."""

    class Popen(_POPEN):
        def __new__(cls, args, *others, **options):
            is_worker = isinstance(args, list) and args[:3] == [sys.executable, "-m", _WORKER]
            server = is_worker and choose_server()
            return server.start(args, **options) if server else super().__new__(cls)

    return Popen


def serve(connection):
    """Returns only in a fork, with the command that it is to run."""
    while True:
        request, *details = connection.recv()
        if request == "wait":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(*details, 0)[1]))
            continue
        log, channel = recv_handle(connection), recv_handle(connection)
        if os.fork() == 0:
            os.setsid()
            # Only now, so that the gate never signals a process group that is not there yet.
            connection.send(os.getpid())
            connection.close()
            return *details, log, channel
        os.close(log)
        os.close(channel)


def run_module(command, cwd, env, descriptor, log, channel):
    for number in (1, 2):
        os.dup2(log, number)
    os.close(log)
    if channel != descriptor:
        os.dup2(channel, descriptor)
        os.close(channel)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(write_through=True)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.dont_write_bytecode = bool(env.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[:0] = [cwd, *env["PYTHONPATH"].split(os.pathsep)]
    sys.modules.pop("sitecustomize", None)
    importlib.import_module("sitecustomize")
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in [_WORKER, *sys.argv[2:]]:
        importlib.import_module(name)
    # The module itself runs anew in each fork, as `__main__`.
    del sys.modules[_WORKER]
    gc.freeze()
    work = None
    with suppress(EOFError):
        work = serve(Connection(int(sys.argv[1])))
    if work:
        run_module(*work)
