"""The site's data files. They are scripts, as a page opened from disk may load nothing else.

A *chunk* is JSON followed by the bytes of its arrays, deflated and in base64. `scripts/chunks.js` reads it.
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

_SCRIPT = b'document.currentScript.packed = "%s";\n'
_SINGLE = np.finfo(np.float32)


def add_chunk(site: Site, document: Mapping[str, Any]) -> str:
    """Returns the chunk's name, which is a hash of its content. So an unchanged chunk is not compressed again."""
    arrays = bytearray()

    def refer(value: NDArray[Any]) -> dict[str, Any]:
        start = len(arrays)
        arrays.extend(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        return {"$array": [value.dtype.name, start, len(arrays)]}

    header = json.dumps(document, default=refer, allow_nan=False, separators=(",", ":")).encode()
    content = struct.pack("<I", len(header)) + header + arrays
    name = digest(_SCRIPT + content)
    site.add(f"data/{name}.js", name, lambda: _SCRIPT % base64.b64encode(zlib.compress(content)))
    return name


def table(columns: Mapping[str, Any] | pd.DataFrame) -> dict[str, Any]:
    """Columns of equal length, as the scripts' `rowsOf` reads them."""
    packed = {name: _column(values) for name, values in columns.items()}
    return {"length": len(columns[str(next(iter(packed)))]), "columns": packed}


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """In single precision, unless a value would underflow or overflow, or a large integer would be rounded."""
    sizes = np.abs(values)
    large = sizes[(sizes > 2**24) & (sizes < np.inf)]
    underflows = ((sizes > 0) & (sizes < _SINGLE.tiny)).any()
    needs_double = underflows or (large > _SINGLE.max).any() or (large % 1 == 0).any()
    return values.astype(np.float64 if needs_double else np.float32)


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
