"""Columns of numbers as people write them, with either decimal mark and with digits in groups."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MISSING = pa.array(["", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"], pa.large_string())
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u2009\u202f"
_PLAIN = r"(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?"
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{spacers}][0-9]{{2,3}})*[{spacers}][0-9]{{3}}(?:{mark}[0-9]*)?"
_SPELLINGS = {
    mark: f"^[-+]?(?:{_PLAIN}|{_GROUPED})$".format(mark=re.escape(mark), spacers=other + _SPACERS)
    for mark, other in _OTHER_MARK.items()
}


class BadNumber(Exception):
    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def parse_numbers(columns: Mapping[str, pa.Array], usual_mark: str) -> dict[str, NDArray[np.float64]]:
    """Columns of text as floats, NaN where empty.

    The cells of a column decide its decimal mark, or failing that those of the others. If none can, `usual_mark` is
    taken for it, but a number such as `1,234` with the other mark in it raises `BadNumber`, as does any non-number.
    """
    parsed = [_Column(name, cells) for name, cells in columns.items()]
    proven = {column.mark for column in parsed if column.mark}
    if len(proven) != 1:
        for column in parsed:
            column.refuse_doubt(usual_mark)
    fallback = proven.pop() if len(proven) == 1 else usual_mark
    return {column.name: column.floats(column.mark or fallback) for column in parsed}


class _Column:
    def __init__(self, name: str, cells: pa.Array) -> None:
        self.name, self._cells = name, cells
        text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "−", "-")
        self._text = pc.if_else(pc.is_in(text, _MISSING), None, text)
        self.mark = self._proven_mark()

    def floats(self, mark: str) -> NDArray[np.float64]:
        text = pc.replace_substring(self._text, _OTHER_MARK[mark], "")
        text = pc.replace_substring(text, mark, ".")
        with suppress(pa.ArrowInvalid):
            return np.asarray(text.cast(pa.float64()))
        return np.asarray(pc.replace_substring_regex(text, f"[{_SPACERS}]", "").cast(pa.float64()))

    def refuse_doubt(self, usual_mark: str) -> None:
        if not self.mark and (doubtful := _rows(pc.match_substring(self._text, _OTHER_MARK[usual_mark]))).any():
            fix = f"write decimals with {usual_mark!r}, and thousands with no separator"
            raise self._bad(int(doubtful.argmax()), f"may hold decimals or thousands: {fix}")

    def _proven_mark(self) -> str | None:
        point, comma = (_rows(pc.invert(pc.match_substring_regex(self._text, _SPELLINGS[mark]))) for mark in ".,")
        if (point & comma).any():
            raise self._bad(int((point & comma).argmax()), "is not a number")
        if point.any() and comma.any():
            earlier, later = sorted([int(point.argmax()), int(comma.argmax())])
            raise self._bad(later, f"has another decimal mark than {self._quoted(earlier)} above it")
        return "," if point.any() else "." if comma.any() else None

    def _bad(self, row: int, reason: str) -> BadNumber:
        return BadNumber(row, f"the {self.name} {self._quoted(row)} {reason}")

    def _quoted(self, row: int) -> str:
        return repr(self._cells[row].as_py()[:60])


def _rows(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False))
