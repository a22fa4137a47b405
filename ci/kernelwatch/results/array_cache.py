"""A cache folder of NumPy archives, which keeps those used last. Their zip checksums show any damage."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.portable.cache import cache_folder
from kernelwatch.results.atomic import replacing


def entry_path(folder: str, key: Iterable[bytes]) -> Path:
    hashes = b"".join(hashlib.sha256(part).digest() for part in key)
    return cache_folder(folder, hashlib.sha256(hashes).hexdigest()[:32] + ".npz")


def load_arrays(path: Path) -> list[NDArray[Any]]:
    """Empty if the entry is missing or damaged."""
    # Damage shows as any of a dozen errors of zipfile and NumPy.
    with suppress(Exception), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        with suppress(OSError):
            os.utime(path)
        return [archive[f"arr_{number}"] for number in range(len(archive))]
    return []


def store_arrays(path: Path, arrays: Sequence[NDArray[Any]], entries_kept: int) -> None:
    """A cache that cannot be written is no error."""
    with suppress(OSError):
        with replacing(path) as draft, draft.open("wb") as archive:
            np.savez(archive, *arrays)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True)[entries_kept:]:
            old.unlink()
