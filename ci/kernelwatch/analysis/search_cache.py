"""Caches the search of a large batch of series, as a new result leaves most batches as they were."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from kernelwatch.results.array_cache import entry_path, load_arrays, store_arrays

WORTH_KEEPING = 2**19
"""Bytes of input. A smaller batch is searched about as fast as it is stored."""
BATCHES_KEPT = 512


def cached_search(search: Callable[..., Sequence[pd.DataFrame]], *inputs: NDArray[Any]) -> Sequence[pd.DataFrame]:
    """`search(*inputs)`: tables of numbers that depend only on the inputs and on this package's source."""
    if sum(one.nbytes for one in inputs) < WORTH_KEEPING:
        return search(*inputs)
    path = entry_path(
        "searches",
        [_version(), f"{search.__module__}.{search.__qualname__}".encode(), *(one.tobytes() for one in inputs)],
    )
    if stored := load_arrays(path):
        return [pd.DataFrame(records) for records in stored]
    tables = search(*inputs)
    store_arrays(path, [table.to_records(index=False) for table in tables], BATCHES_KEPT)
    return tables


@cache
def _version() -> bytes:
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return source + f"{np.__version__} {scipy.__version__}".encode()
