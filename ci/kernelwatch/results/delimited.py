"""Finds the table in a text file: its separator, its header and its rows. A fault is a `ValueError`."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Sequence

LINES_TO_HEADER = 100
LONGEST_LINE = 100_000
_SEPARATORS = ",;\t| "
_TOTALS = ("total", "totals", "grand total", "sum")


def column_name(title: str) -> str:
    """NumPy writes a header as a comment, and files that were joined keep their byte-order marks."""
    return title.strip().lstrip("\ufeff# ").lower()


class Delimited:
    def __init__(self, content: bytes, columns: Sequence[str]) -> None:
        """The header is the line, among the first, that names the most of `columns`."""
        text = io.StringIO(_decoded(content), newline="")
        lines = _limited(text)
        first = list(itertools.islice(lines, LINES_TO_HEADER))
        splits = [(at, one, _split(line, one)) for at, line in enumerate(first, 1) for one in _SEPARATORS]
        splits = [split for split in splits if "".join(split[2]).strip()]
        if not splits:
            raise ValueError(f"it has no header in its first {LINES_TO_HEADER} lines" if first else "it is empty")
        best = max(splits, key=lambda split: len(set(columns).intersection(map(column_name, split[2]))))
        self._header_line, self.separator, self.header = best
        self._lines = itertools.chain(first[self._header_line :], lines)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and its cells, one at least for each title. Empty rows, comments and headers are left out."""
        names = list(map(column_name, self.header))
        totals, last = [], 0
        for line, cells in self._records():
            filled = len(cells) - cells.count("")
            if not filled or _is_aside(cells, filled, names):
                continue
            if filled == 1 < len(names):
                raise ValueError(f"line {line} holds only {''.join(cells)[:60]!r}, which is not a row of the table")
            if any(cells[len(names) :]):
                hint = "; a decimal comma needs quotes, or another separator" * (self.separator == ",")
                raise ValueError(f"line {line} has {len(cells)} cells, but the header has {len(names)}{hint}")
            if cells[0].lower() in _TOTALS:
                totals.append(line)
            last = line
            yield line, cells + [""] * (len(names) - len(cells))
        # A benchmark may be called `sum`, but then it has more rows than the last.
        if totals == [last]:
            raise ValueError(f"line {last} is a total, not a measurement; delete it")

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for row in reader:
                yield line, [cell.strip() for cell in row]
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"line {line} has a quote that is not closed where its cell ends ({error})") from error


def _is_aside(cells: list[str], filled: int, names: list[str]) -> bool:
    """A comment or the header again. A name may start with `#` too, but then its row is a full one."""
    if cells[0].startswith("#") and (filled == 1 or len(cells) != len(names)):
        return True
    return column_name(cells[0]) == names[0] and list(map(column_name, cells)) == names


def _decoded(content: bytes) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError("it is a workbook or an archive; save the table as CSV")
    try:
        # A no-break space, pasted from a page, would make two names of one.
        return content.decode(json.detect_encoding(content)).replace("\u00a0", " ")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text; save the table as CSV in UTF-8") from error


def _limited(text: io.StringIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(f"line {number} is longer than the limit of {LONGEST_LINE:,} characters")
        yield line


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
