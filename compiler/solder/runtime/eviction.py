"""Keeps the cache within its size limit, by deleting the entries that were used longest ago.

An entry's access time is its last use. Its modification time stays, as Triton's machine code includes that.
A thread holds a shared lock on its latest entries, and so keeps them.
"""

import fcntl
import os
import re
import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from solder.errors import CompileError

_DEFAULT_MEGABYTES = 1000
_HELD_ENTRIES = 4  # A caller reads an entry at once, or after it has built one more from it.
_BLOCK = 4096
_ABANDONED_SECONDS = 24 * 3600
# The folder may hold other files too, which are not ours to delete.
_ENTRY_NAME = re.compile(r"([0-9a-f]{32}|[0-9a-f]{64})(\.py|\.cpp|\.so)?")
_CHECKSUM_LINE = re.compile(rb"\n(#|//) [0-9a-f]{16}\n")
_KINDS = ("traced", "graph", "source", "cpp", "tuning", "machine-code")
SCRATCH_PREFIX = ".partial-"


class _Held(threading.local):
    def __init__(self) -> None:
        self.files: deque[BinaryIO] = deque()


_held = _Held()


def hold(path: Path) -> bytes:
    """The content of an entry, which counts as used and stays on disk for now. Raises OSError if it is missing."""
    _held.files.append(file := path.open("rb"))
    if len(_held.files) > _HELD_ENTRIES:
        _held.files.popleft().close()
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(file, fcntl.LOCK_SH)
    with suppress(OSError):  # A cache may be read-only.
        os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
    return path.read_bytes()  # By name, as it may have been deleted while we waited for the lock.


def limit() -> int:
    text = os.environ.get("SOLDER_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise CompileError(f"SOLDER_CACHE_MB must be a number of megabytes, not {text!r}")
    return int(float(text) * 1e6)


def account_for(root: Path, written: int) -> None:
    """Call after adding an entry. Listing the cache is slow, so it waits until a tenth of the limit is new."""
    slack, tally = limit() // 10, root / ".written"
    with suppress(OSError):
        is_counted = tally.exists()
        with tally.open("ab") as file:  # One byte for each block. Appending needs no lock.
            file.write(b"." * (written // _BLOCK + 1))
            if is_counted and file.tell() * _BLOCK < slack:
                return
            file.truncate(0)
        _evict(root, limit() - slack)


def _evict(root: Path, room: int) -> None:
    entries = []
    for path in (path for kind in _KINDS for path in root.glob(f"{kind}/*")):
        with suppress(OSError):
            status = path.stat()
            if _ENTRY_NAME.fullmatch(path.name):
                entries.append((status.st_atime_ns, (status.st_size // _BLOCK + 1) * _BLOCK, path))
            elif path.name.startswith(SCRATCH_PREFIX) and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(path)
    excess = sum(size for _, size, _ in entries) - room
    for _, size, path in sorted(entries):
        if excess > 0 and _delete(path):
            excess -= size


def _delete(path: Path) -> bool:
    """Whether it is gone."""
    try:
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):  # It is held.
                    return False
            if not _CHECKSUM_LINE.search(file.read()[-32:]):  # Someone else's file, named by a hash like ours.
                return False
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Or it has been written anew since.
                path.unlink()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
