"""Remembers the search of a large batch of series, as a new result leaves most machines' series as they were."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from kernelwatch.portable.cache import cache_folder
from kernelwatch.results.atomic import replacing
from kernelwatch.results.parse_cache import keep_newest

WORTH_KEEPING = 2**19
"""Bytes of input. Less is searched about as soon as it is stored."""
BATCHES_KEPT = 512

Columns = dict[str, NDArray[Any]]


def remembered(search: Callable[..., list[Columns]], *inputs: NDArray[Any]) -> list[Columns]:
    """`search(*inputs)`, which may depend on nothing but them and this package's source."""
    if sum(one.nbytes for one in inputs) < WORTH_KEEPING:
        return search(*inputs)
    parts = [_version(), search.__qualname__, *(hashlib.sha256(one.tobytes()).hexdigest() for one in inputs)]
    path = cache_folder("searches", hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32] + ".npz")
    with suppress(Exception):  # Missing or damaged, in any of a dozen ways.
        return _load(path)
    tables = search(*inputs)
    arrays: dict[str, Any] = {f"{at} {name}": one for at, table in enumerate(tables) for name, one in table.items()}
    with suppress(OSError):
        with replacing(path) as draft, draft.open("wb") as archive:
            np.savez(archive, **arrays)
        keep_newest(path.parent, BATCHES_KEPT)
    return tables


def _load(path: Path) -> list[Columns]:
    tables: dict[str, Columns] = {}
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        for key in archive:
            at, name = key.split()
            tables.setdefault(at, {})[name] = archive[key]
    os.utime(path)
    return list(tables.values())


@cache
def _version() -> str:
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{hashlib.sha256(source).hexdigest()} {np.__version__} {scipy.__version__}"
