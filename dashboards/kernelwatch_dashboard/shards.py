"""Data as script files, the only kind that a page opened from disk may load. `scripts/shards.js` reads them.

A shard is JSON followed by the bytes of its arrays, deflated and in base64.
"""

import base64
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch_dashboard.folder import Site, digest

_SINGLE = np.finfo(np.float32)


def add_shard(site: Site, document: Mapping[str, Any]) -> str:
    """Returns the shard's name, which follows from its content, so an unchanged one is not packed again."""
    arrays = bytearray()

    def refer(value: NDArray[Any]) -> dict[str, Any]:
        start = len(arrays)
        arrays.extend(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        return {"$array": [value.dtype.name, start, len(arrays)]}

    header = json.dumps(document, default=refer, allow_nan=False, separators=(",", ":")).encode()
    content = struct.pack("<I", len(header)) + header + arrays
    name = digest(content)
    site.add(f"data/{name}.js", name, lambda: b'shard("%s");\n' % base64.b64encode(zlib.compress(content)))
    return name


def table(columns: Mapping[str, Any] | pd.DataFrame) -> dict[str, Any]:
    """Columns of equal length, for `rowsOf`."""
    packed = {name: _column(values) for name, values in columns.items()}
    return {"length": len(columns[str(next(iter(packed)))]), "columns": packed}


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """In single precision, unless that would alter a count or lose a value's size."""
    sizes = np.abs(values)
    large = sizes[(sizes > 2**24) & (sizes < np.inf)]
    lost = ((sizes > 0) & (sizes < _SINGLE.tiny)).any() or ((large > _SINGLE.max) | (large % 1 == 0)).any()
    return values.astype(np.float64 if lost else np.float32)


def _column(values: Any) -> Any:
    if isinstance(values, list):
        return values
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return ((values - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(milliseconds=1)).to_numpy(float)
    match values.dtype.kind:
        case "f":
            return _narrowed(np.asarray(values))
        case "b":
            return np.asarray(values, np.uint8)
        case "i" | "u":
            return np.asarray(values, values.dtype if values.dtype in (np.uint8, np.uint32) else np.int32)
    codes, labels = pd.factorize(values)
    return {"codes": codes.astype(np.int32), "labels": labels.tolist()}
