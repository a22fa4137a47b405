"""Clears up after a run, however it ends: `python cleanup.py MARK FOLDER`, with a pipe from the gate as its input.

When that pipe closes, even by SIGKILL, every process that has MARK in its environment is ended and FOLDER is removed.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 10


def marked_processes(mark: bytes) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (path / "environ").read_bytes().split(b"\0"):
                found.append(int(path.name))
    return found


def clear_up(mark: bytes, folder: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (processes := marked_processes(mark)) and time.monotonic() < deadline:
        for pid in processes:
            with suppress(OSError):
                # Its group has any child that was started with an environment of its own.
                os.kill(-pid if os.getpgid(pid) == pid else pid, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    # A Ray worker kills its own children as it exits, so the work is left to a grandchild.
    if os.fork():
        os.wait()
    else:
        sys.stdin.buffer.read()
        clear_up(os.fsencode(sys.argv[1]), sys.argv[2])
