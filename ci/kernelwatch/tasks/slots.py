"""Folders that last from task to task, and that one task uses at a time."""

import fcntl
import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelwatch.portable.cache import cache_folder


@contextmanager
def free_slot(kind: str, config: Path) -> Iterator[Path]:
    """The first of this project's that no other process holds."""
    slots = cache_folder(kind, hashlib.sha256(os.fsencode(config)).hexdigest()[:12])
    slots.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        # Names of equal length, as paths lie in a benchmark's environment and so sway the layout of its memory.
        with (slots / f"{number:03}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield slots / f"{number:03}"
            return
