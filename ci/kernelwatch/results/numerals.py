"""Numbers with either decimal mark. pandas must be told the mark, and with the wrong one it reads `1,5` as 15."""

import pandas as pd

from kernelwatch.results.delimited import first_marked

_MISSING = ("", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "none", "null")
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u2009\u202f"


def parse_numbers(cells: pd.DataFrame, usual_mark: str) -> dict[str, "pd.Series[float]"]:
    """Columns of text as floats, NaN where empty. Raises `ValueError` for a non-number or an ambiguous one.

    A column's own cells decide its decimal mark. Failing that the other columns do, and failing that `usual_mark`.
    """
    marks = {name: _evident_mark(cells[name]) for name in cells.columns}
    evident = {mark for mark in marks.values() if mark}
    numbers = {}
    for name, mark in marks.items():
        text = _normalized(cells[name])
        if not mark and len(evident) == 1:
            (mark,) = evident
        elif not mark:
            mark = usual_mark
            if row := first_marked(text.str.contains(_OTHER_MARK[mark], regex=False)):
                fix = f"write decimals with {mark!r}, and thousands with no separator"
                raise _error(cells[name], row, f"may hold decimals or thousands: {fix}")
        text = text.str.replace(f"[{_OTHER_MARK[mark]}{_SPACERS}]", "", regex=True).str.replace(mark, ".")
        numbers[name] = text.astype("float64[pyarrow]").astype(float)
    return numbers


def _evident_mark(cells: "pd.Series[str]") -> str | None:
    """The one decimal mark under which all are numbers. None if both would do, as for `12` or `1,234`."""
    text = _normalized(cells)
    needs_comma = ~text.str.fullmatch(_number_pattern("."))
    needs_point = ~text.str.fullmatch(_number_pattern(","))
    if row := first_marked(needs_comma & needs_point):
        raise _error(cells, row, "is not a number")
    comma, point = first_marked(needs_comma), first_marked(needs_point)
    if comma and point:
        raise _error(cells, max(comma, point), f"has another decimal mark than {cells[min(comma, point)]!r} above it")
    if comma:
        return ","
    return "." if point else None


def _number_pattern(mark: str) -> str:
    spacer = f"[{_OTHER_MARK[mark]}{_SPACERS}]"
    plain = f"([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+)(e[-+]?[0-9]+)?"
    grouped = f"[1-9][0-9]{{0,2}}({spacer}[0-9]{{2,3}})*{spacer}[0-9]{{3}}([{mark}][0-9]*)?"
    return f"[-+]?({plain}|{grouped}|inf|infinity)"


def _normalized(cells: "pd.Series[str]") -> "pd.Series[str]":
    text = cells.str.strip().str.lower().str.replace("−", "-")
    return text.mask(text.isin(_MISSING))


def _error(cells: "pd.Series[str]", row: int, reason: str) -> ValueError:
    return ValueError(f"{cells.index.name} {row}: the {cells.name} {cells[row][:60]!r} {reason}")
