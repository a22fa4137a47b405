"""CSV and its kin. pandas parses them; this module finds the header and the data rows. Errors are `ValueError`s."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

TEXT = pd.StringDtype("pyarrow")
LINES_TO_HEADER = 100
_SEPARATORS = ",;\t| "
_TOTALS = ("total", "totals", "grand total", "sum")


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]


def column_name(title: str) -> str:
    # NumPy writes a header as a comment.
    return title.strip().lstrip("# ").lower()


def find_header(lines: Sequence[str], columns: Sequence[str]) -> Header:
    """The line near the top, and the separator, that give the most of `columns`; among equals, the most words."""
    candidates = [
        Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:LINES_TO_HEADER], 1)
        for separator in _SEPARATORS
        # Where a line has another separator, its spaces lie inside titles, as in `Time (ms)`.
        if line.strip() and (separator != " " or not any(other in line.strip() for other in ",;|"))
    ]
    if not candidates:
        raise ValueError(f"it has no header in its first {LINES_TO_HEADER} lines" if lines else "it is empty")
    wanted = set(columns)
    return max(candidates, key=lambda header: (len(wanted & set(map(column_name, header.titles))), _words(header)))


def read_rows(lines: Sequence[str], header: Header) -> pd.DataFrame:
    """The data below the header, as text, indexed by line number. Empty rows, comments and headers are left out."""
    cells, width = _parse(lines, header), len(header.titles)
    length = cells.notna().sum(axis=1)
    # A no-break space, pasted from a page, would make two names of one.
    cells = cells.fillna("").apply(lambda column: column.str.replace("\u00a0", " ").str.strip())
    filled = cells.ne("").sum(axis=1)
    # A name may start with `#` too, but then its row is a full one.
    is_comment = cells[0].str.startswith("#") & ((filled == 1) | (length != width))
    # Where files were joined, the header's first cell may come again behind a byte-order mark.
    repeats = [cells[place].str.lower() == column_name(header.titles[place]) for place in range(1, width)]
    is_header = pd.concat(repeats, axis=1).all(axis=1)
    is_data = (filled > 0) & ~is_comment & ~is_header

    if line := first_marked(is_data & (filled == 1)):
        raise ValueError(f"line {line} holds only {''.join(cells.loc[line])[:60]!r}, which is not a row of the table")
    if line := first_marked(is_data & cells.iloc[:, width:].ne("").any(axis=1)):
        hint = "; a decimal comma needs quotes, or another separator" if header.separator == "," else ""
        raise ValueError(f"line {line} has more cells than the header, which has {width}{hint}")
    rows: pd.DataFrame = cells[is_data]
    # A benchmark may be called `sum`, but then its first row is not the table's last.
    if (line := first_marked(rows[0].str.lower().isin(_TOTALS))) and line == rows.index[-1]:
        raise ValueError(f"line {line} is a total, not a measurement; delete it")
    return rows


def first_marked(flags: "pd.Series[bool]") -> int | None:
    """The number of the first line or row whose flag is set."""
    return int(flags.index[int(flags.argmax())]) if flags.any() else None


def _words(header: Header) -> int:
    """Spaces do not count, or a sentence above the table would be its header."""
    return sum(any(map(str.isalpha, title)) for title in header.titles) if header.separator != " " else 0


def _parse(lines: Sequence[str], header: Header) -> pd.DataFrame:
    # Twice the header's width, so that a row which its decimal commas have split is seen whole.
    places = range(2 * len(header.titles))
    body = lines[header.line :]
    try:
        chunks = pd.read_csv(
            io.StringIO(header.separator.join(map(str, places)) + "\n" + "".join(body)),
            sep=header.separator,
            usecols=places,
            index_col=False,
            dtype=TEXT,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            engine="python",  # The C engine lets an unclosed quote swallow rows.
            chunksize=2**14,
        )
        cells = pd.concat(chunks).set_axis(places, axis=1)
    except (csv.Error, pd.errors.ParserError) as error:
        line = header.line + _lines_before_error(body, header.separator) + 1
        raise ValueError(f"line {line} has a quote that is not closed where its cell ends") from error
    # A quoted cell may span lines.
    heights = 1 + cells.apply(lambda column: column.str.count("\n")).fillna(0).astype(int).sum(axis=1)
    return cells.set_axis(header.line + 1 + heights.cumsum() - heights).rename_axis("line")


def _lines_before_error(lines: Sequence[str], separator: str) -> int:
    """pandas does not say where a bad quote is."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    count = 0
    with suppress(csv.Error):
        for _ in reader:
            count = reader.line_num
    return count
