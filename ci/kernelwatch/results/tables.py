"""Tables as people save them: CSV, TSV and Parquet."""

import csv
import io
import itertools
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.numerals import BadNumber, parse_numbers

MOST_BYTES = 256 * 2**20
MOST_ROWS = 20_000_000
_LINES_TO_HEADER = 100
_SEPARATORS = ",;\t| "


def read_table(
    path: Path, columns: Sequence[str], numbers: Collection[str], optional: Sequence[str] = ()
) -> pd.DataFrame:
    """The `columns` of a CSV, TSV or Parquet file, and those of `optional` that it has, in the file's order of rows.

    Name the columns in lower case; the file may spell them in any. Those in `numbers` come as floats, NaN where empty,
    and the others as text, "" where empty. Raises `KernelwatchError`, which names the line and the cause.
    """
    try:
        table, usual_mark = (
            _read_parquet(path, columns, optional) if is_parquet(path) else _read_text(path, columns, optional)
        )
    except OSError as error:
        raise KernelwatchError(f"cannot read {path}: {error.strerror or one_line(error)}") from error
    except (ValueError, pa.ArrowException) as error:
        raise KernelwatchError(f"cannot read {path}: {error}") from error
    for name in map(str, table):
        if name in numbers and pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].astype(float)
            continue
        table[name] = table[name].astype(str).where(table[name].notna(), "")
        try:
            if name in numbers:
                table[name] = parse_numbers(table[name], usual_mark)
        except BadNumber as error:
            where = f"{table.index.name} {table.index[error.row]}"
            raise KernelwatchError(f"cannot read {path}: {where}: the {name} {error}") from error
    return table.reset_index(drop=True)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _read_parquet(path: Path, columns: Sequence[str], optional: Sequence[str]) -> tuple[pd.DataFrame, str]:
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        header = parquet.schema_arrow.names
        places = _places(header, columns, optional)
        table = parquet.read([header[place] for place in places.values()]).rename_columns(list(places))
    frame = table.to_pandas(ignore_metadata=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row")), "."


def _read_text(path: Path, columns: Sequence[str], optional: Sequence[str]) -> tuple[pd.DataFrame, str]:
    content = path.read_bytes()
    lines = list(io.StringIO(content.decode(json.detect_encoding(content)), newline=""))
    candidates = [
        (at, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for at, line in enumerate(itertools.islice(lines, _LINES_TO_HEADER))
        for separator in _SEPARATORS
    ]
    at, separator, header = max(
        candidates, key=lambda one: len(set(columns) & set(map(_name, one[2]))), default=(0, ",", [])
    )
    places = _places(header, columns, optional)
    reader = csv.reader(lines[at + 1 :], delimiter=separator, skipinitialspace=True)
    rows = {}
    for row in reader:
        if any(row):
            row += [""] * (len(header) - len(row))
            rows[at + 1 + reader.line_num] = [row[place].strip() for place in places.values()]
    table = pd.DataFrame(list(rows.values()), columns=list(places), index=pd.Index(list(rows), name="line"))
    return table, "," if separator == ";" else "."


def _places(header: Sequence[str], columns: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    names = list(map(_name, header))
    if missing := [column for column in columns if column not in names]:
        raise ValueError(f"its rows lack the column {', '.join(missing)}; they need {', '.join(columns)}")
    return {name: names.index(name) for name in (*columns, *optional) if name in names}


def _name(title: str) -> str:
    return title.strip().lower()
