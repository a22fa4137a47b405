"""Reads the columns that a command needs from a CSV, TSV or Parquet file."""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.delimited import TEXT, column_name, find_header, first_marked, read_rows
from kernelwatch.results.numerals import parse_numbers

MOST_BYTES = 256 * 2**20
MOST_UNPACKED = 2 * 2**30
MOST_ROWS = 10_000_000
LONGEST_LINE = 100_000


class TableFile:
    """A table in Parquet or as text. The content tells which, not the name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._naming_the_file(), path.open("rb") as file:
            self._content = file.read(MOST_BYTES + 1)
            if len(self._content) > MOST_BYTES:
                raise ValueError(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
            self._is_parquet = self._content.startswith(b"PAR1")
            schema = pq.read_schema(pa.BufferReader(self._content)) if self._is_parquet else pa.schema([])
        self.metadata: dict[bytes, bytes] = schema.metadata or {}

    def titles(self, likely: Sequence[str]) -> list[str]:
        """As the file writes them. `likely` titles help to tell the header from the lines above it."""
        with self._naming_the_file():
            if self._is_parquet:
                return list(pq.read_schema(pa.BufferReader(self._content)).names)
            return find_header(_lines(self._content), list(map(column_name, likely))).titles

    def lines_above(self, likely: Sequence[str]) -> list[str]:
        """Those before the header, which has the `likely` titles."""
        with self._naming_the_file():
            lines = [] if self._is_parquet else _lines(self._content)
            return lines and lines[: find_header(lines, likely).line - 1]

    def read_text(self, columns: Sequence[str]) -> pd.DataFrame:
        """Like `read`, but all as text, which may be empty."""
        with self._naming_the_file():
            if self._is_parquet:
                return _read_parquet(self._content, columns, (), ()).astype(str).reset_index(drop=True)
            return _read_text(self._content, columns, ())[0].astype(str).reset_index(drop=True)

    def read(self, columns: Sequence[str], numbers: Collection[str], optional: Sequence[str] = ()) -> pd.DataFrame:
        """`columns`, and those of `optional` that the file has. Name them in lower case; the file may use any.

        Those in `numbers` come as floats, NaN where empty. The others come as text, which only an optional column
        may leave empty.
        """
        with self._naming_the_file():
            if self._is_parquet:
                table, usual_mark = _read_parquet(self._content, columns, optional, numbers), "."
            else:
                table, usual_mark = _read_text(self._content, columns, optional)
            text = table.select_dtypes(exclude=float)
            for name in columns:
                if name not in numbers and (row := first_marked(text[name] == "")):
                    raise ValueError(f"{table.index.name} {row} has no {name}")
            floats = parse_numbers(text.filter(list(numbers)), usual_mark)
            return table.astype(dict.fromkeys(text, str)).assign(**floats).reset_index(drop=True)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KernelwatchError(f"cannot read {self._path}: {error.strerror or one_line(error)}") from error
        except pa.ArrowException as error:
            raise KernelwatchError(f"cannot read {self._path}: {one_line(error)}") from error
        except ValueError as error:
            raise KernelwatchError(f"cannot read {self._path}: {error}") from error


def _lines(content: bytes) -> list[str]:
    _check_rows(max(content.count(b"\n"), content.count(b"\r")) - 1)
    try:
        lines = io.StringIO(content.decode(json.detect_encoding(content)), newline=None).readlines()
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {number} is not UTF-8; save the table as CSV in UTF-8, not as a workbook") from error
    for number, line in enumerate(lines, 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(f"line {number} is longer than the limit of {LONGEST_LINE:,} characters")
    return lines


def _read_text(content: bytes, columns: Sequence[str], optional: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The table, and the decimal mark that usually goes with its separator."""
    lines = _lines(content)
    header = find_header(lines, [*columns, *optional])
    places = _find_columns(header.titles, columns, optional)
    table = read_rows(lines, header)[list(places.values())].set_axis(list(places), axis=1)
    return table, "," if header.separator == ";" else "."


def _read_parquet(
    content: bytes, columns: Sequence[str], optional: Sequence[str], numbers: Collection[str]
) -> pd.DataFrame:
    file = pq.ParquetFile(pa.BufferReader(content))
    _check_rows(file.metadata.num_rows)
    _check_unpacked(sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
    places = _find_columns(file.schema_arrow.names, columns, optional)
    titles = [file.schema_arrow.names[place] for place in places.values()]
    # A small file can repeat a long text in every row, so text stays dictionary-encoded until its size is known.
    table = pq.read_table(pa.BufferReader(content), columns=titles, read_dictionary=titles)
    encoded = [chunk for column in table.columns if pa.types.is_dictionary(column.type) for chunk in column.chunks]
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in encoded)
    _check_unpacked(sum(pc.sum(length, min_count=0).as_py() for length in lengths))

    cells = {}
    for name, column in zip(places, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            raise ValueError(f"its column {name} holds lists or records; give each value a row of its own")
        if name in numbers and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            cells[name] = column.cast(pa.float64(), safe=False).to_numpy()
        else:
            cells[name] = pd.array(column.cast(pa.large_string()).fill_null(""), TEXT)
    return pd.DataFrame(cells, pd.RangeIndex(1, len(table) + 1, name="row"))


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"it has more than the limit of {MOST_ROWS:,} rows")


def _check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED:
        raise ValueError(f"it unpacks to more than the limit of {MOST_UNPACKED >> 30} GiB")


def _find_columns(titles: Sequence[str], columns: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    """By name, the place among `titles` of each wanted column."""
    names = list(map(column_name, titles))
    if missing := [column for column in columns if column not in names]:
        found = ", ".join(titles).strip()[:200]
        raise ValueError(
            f"its rows lack the column {', '.join(missing)}; they need {', '.join(columns)}, not {found!r}"
        )
    wanted = [name for name in (*columns, *optional) if name in names]
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise ValueError(f"it has more than one column called {twice[0]}")
    return {name: names.index(name) for name in wanted}
