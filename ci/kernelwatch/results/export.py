"""A table as a CSV or Parquet file."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing

VERSION = 1
# Text that a spreadsheet would run. A plain signed number, as a parameter may be, is harmless.
_FORMULA = re.compile(r"(?![-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?\Z)(?:[\t\r\n]|\s*[-+=@])")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_TEXT = pa.large_string()
_ROWS_AT_ONCE = 2**17


def check_export_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise KernelwatchError(f"cannot tell the format of {path}: its name must end in .csv or .parquet")


def export_table(table: pd.DataFrame, path: Path) -> None:
    check_export_name(path)
    write = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    with replacing(path) as draft:
        write(table, draft)


def without_guard(text: str) -> str:
    """Takes off the apostrophe that keeps a spreadsheet from running a cell."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    # Categories save memory here, but a reader of the file expects plain text.
    plain = [one.with_type(one.type.value_type) if pa.types.is_dictionary(one.type) else one for one in arrow.schema]
    schema = pa.schema(plain, {"kernelwatch": f'{{"version": {VERSION}}}'})
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in arrow.to_batches(_ROWS_AT_ONCE):
            writer.write_table(pa.Table.from_batches([batch]).cast(schema))


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """pandas' writer is too slow for millions of rows, and Arrow's quotes all text, so Arrow joins the cells here."""
    columns = [_cells(table[name]) for name in table]
    comma, line_end, nothing = (pa.scalar(text, _TEXT) for text in (",", "\r\n", ""))
    with path.open("wb") as file:
        file.write(",".join(map(_csv_text, table)).encode() + b"\r\n")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            *others, last = (cells(slice(start, start + _ROWS_AT_ONCE)).fill_null(nothing) for cells in columns)
            lines = pc.binary_join_element_wise(*others, pc.binary_join_element_wise(last, nothing, line_end), comma)
            _, offsets, text = lines.buffers()
            file.write(text[: np.frombuffer(offsets, np.int64)[len(lines)]])


def _cells(column: "pd.Series[float]") -> Callable[[slice], pa.Array]:
    """A function from a slice of rows to their text. Except for floats, each distinct value is formatted once."""
    if pd.api.types.is_float_dtype(column):
        floats = np.asarray(column.to_numpy(float, na_value=np.nan), np.float64)
        return lambda rows: _decimals(floats[rows])
    codes, distinct = pd.factorize(column)
    texts = pa.array(map(_csv_text, distinct), _TEXT)
    places = pa.array(codes.astype(np.int32), mask=codes < 0)
    return lambda rows: texts.take(places[rows])


def _decimals(floats: NDArray[np.float64]) -> pa.Array:
    """Each float's repr. Arrow is much faster than Python, but writes tiny, huge and whole numbers differently."""
    size = np.abs(floats)
    differs = (size < 1e-4) | (size >= 1e9) | (size == np.floor(size))
    text = pa.array(floats, mask=differs | np.isnan(floats)).cast(_TEXT)
    return pc.replace_with_mask(text, differs, pa.array(list(map(repr, floats[differs].tolist())), _TEXT))


def _csv_text(value: object) -> str:
    text = value.strftime("%Y-%m-%dT%H:%M:%SZ") if isinstance(value, pd.Timestamp) else str(value)
    text = f"'{text}" if _FORMULA.match(text) else text
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
