"""Tables as people save them: CSV, TSV and Parquet."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.delimited import Delimited, column_name
from kernelwatch.results.numerals import BadNumber, parse_numbers

MOST_BYTES = 256 * 2**20
MOST_UNPACKED = 2 * 2**30
MOST_ROWS = 10_000_000
_ROWS_AT_ONCE = 2**14
_TEXT = pa.large_string()


def read_table(
    path: Path, columns: Sequence[str], numbers: Collection[str], optional: Sequence[str] = ()
) -> pd.DataFrame:
    """The `columns` of a CSV, TSV or Parquet file, and those of `optional` that it has, in the file's order of rows.

    Name the columns in lower case; the file may spell them in any. Those in `numbers` come as floats, NaN where empty.
    The others come as text, which only an optional column may leave empty. Raises `KernelwatchError`, which names the
    line and the cause.
    """
    return TableFile(path).read(columns, numbers, optional)


class TableFile:
    """Its content tells its format, not its name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained(), path.open("rb") as file:
            self._content = file.read(MOST_BYTES + 1)
            if len(self._content) > MOST_BYTES:
                raise ValueError(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
            self._is_parquet = self._content.startswith(b"PAR1")
            schema = pq.read_schema(pa.BufferReader(self._content)) if self._is_parquet else pa.schema([])
        self.metadata: dict[bytes, bytes] = schema.metadata or {}

    def read(self, columns: Sequence[str], numbers: Collection[str], optional: Sequence[str] = ()) -> pd.DataFrame:
        with self._explained():
            if self._is_parquet:
                cells, lines = _read_parquet(self._content, columns, optional), list[int]()
                unit, usual_mark = "row", "."
            else:
                _check_rows(max(map(self._content.count, (b"\n", b"\r"))) - 1)
                text = Delimited(self._content, columns)
                cells, lines = _read_text(text, columns, optional)
                # Spreadsheets write semicolons where the comma is the decimal mark.
                unit, usual_mark = "line", "," if text.separator == ";" else "."

            def where(row: int) -> str:
                return f"{unit} {lines[row] if lines else row + 1}"

            table, spelled = {}, {}
            for name, column in cells.items():
                if name in numbers and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
                    table[name] = column.cast(pa.float64(), safe=False)
                    continue
                table[name] = column.cast(_TEXT).fill_null("")
                if name in numbers:
                    spelled[name] = table[name]
                elif name in columns and (row := pc.index(table[name], "").as_py()) >= 0:
                    raise ValueError(f"{where(row)} has no {name}")
            try:
                frame: pd.DataFrame = pa.table(table | parse_numbers(spelled, usual_mark)).to_pandas()
            except BadNumber as error:
                raise ValueError(f"{where(error.row)}: {error}") from error
            return frame

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KernelwatchError(f"cannot read {self._path}: {error.strerror or one_line(error)}") from error
        except pa.ArrowException as error:
            raise KernelwatchError(f"cannot read {self._path}: {one_line(error)}") from error
        except ValueError as error:
            raise KernelwatchError(f"cannot read {self._path}: {error}") from error


def _read_parquet(content: bytes, columns: Sequence[str], optional: Sequence[str]) -> dict[str, pa.Array]:
    file = pq.ParquetFile(pa.BufferReader(content))
    _check_rows(file.metadata.num_rows)
    _check_unpacked(sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
    places = _places(file.schema_arrow.names, columns, optional)
    fields = {name: file.schema_arrow.field(place) for name, place in places.items()}
    for name, field in fields.items():
        if pa.types.is_nested(field.type):
            raise ValueError(f"its column {name} holds lists or records; give each value a row of its own")
    # A small file can repeat a long text in every row, so text stays packed until its size is known.
    titles = [field.name for field in fields.values()]
    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=titles).read(titles)
    packed = [chunk for column in table.columns if pa.types.is_dictionary(column.type) for chunk in column.chunks]
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in packed)
    _check_unpacked(sum(pc.sum(length, min_count=0).as_py() for length in lengths))
    return {name: table[field.name].combine_chunks() for name, field in fields.items()}


def _read_text(
    text: Delimited, columns: Sequence[str], optional: Sequence[str]
) -> tuple[dict[str, pa.Array], list[int]]:
    places = _places(text.header, columns, optional)
    chunks: dict[str, list[pa.Array]] = {name: [] for name in places}
    lines: list[int] = []
    rows = text.rows()
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        lines += [line for line, _ in batch]
        for name, place in places.items():
            chunks[name].append(pa.array([cells[place] for _, cells in batch], _TEXT))
    return {name: pa.chunked_array(parts, _TEXT).combine_chunks() for name, parts in chunks.items()}, lines


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"it has more than the limit of {MOST_ROWS:,} rows")


def _check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED:
        raise ValueError(f"it unpacks to more than the limit of {MOST_UNPACKED >> 30} GiB")


def _places(header: Sequence[str], columns: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    names = list(map(column_name, header))
    if missing := [column for column in columns if column not in names]:
        found = ", ".join(header).strip()[:200]
        raise ValueError(
            f"its rows lack the column {', '.join(missing)}; they need {', '.join(columns)}, not {found!r}"
        )
    wanted = [name for name in (*columns, *optional) if name in names]
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise ValueError(f"it has more than one column called {twice[0]}")
    return {name: names.index(name) for name in wanted}
