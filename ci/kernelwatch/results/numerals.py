"""Columns of numbers as people write them, with either decimal mark and with digits in groups."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_PLAIN = r"[-+]?(?:[0-9]+(?:{0}[0-9]*)?|{0}[0-9]+)(?:e[-+]?[0-9]+)?|[-+]?inf(?:inity)?"
_GROUPED = r"[-+]?[1-9][0-9]{{0,2}}(?:[{1} '’][0-9]{{2,3}})*[{1} '’][0-9]{{3}}(?:{0}[0-9]*)?"
_SPELLING = {mark: re.compile(f"{_PLAIN}|{_GROUPED}".format(re.escape(mark), other)) for mark, other in (".,", ",.")}
_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})


class BadNumber(Exception):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def parse_numbers(cells: "pd.Series[str]", usual_mark: str) -> NDArray[np.float64]:
    """NaN for an empty cell. The column's own cells decide the decimal mark; `1.234` alone is read by `usual_mark`.

    Raises `BadNumber` for a cell that is no number, or one that holds the other mark and may be read either way.
    """
    codes, distinct = pd.factorize(cells)
    texts = [text.translate(_TYPOGRAPHY).strip().lower() for text in distinct]

    def refuse(place: int, reason: str) -> BadNumber:
        return BadNumber(int(np.argmax(codes == place)), f"{distinct[place]!r:.60} {reason}")

    misfits = {
        mark: _first(text not in _MISSING and not spelling.fullmatch(text) for text in texts)
        for mark, spelling in _SPELLING.items()
    }
    fitting = [mark for mark, misfit in misfits.items() if misfit is None]
    if not fitting:
        junk = _first(
            text not in _MISSING and not any(one.fullmatch(text) for one in _SPELLING.values()) for text in texts
        )
        if junk is not None:
            raise refuse(junk, "is not a number")
        earlier, later = sorted(misfit or 0 for misfit in misfits.values())
        raise refuse(later, f"has another decimal mark than {distinct[earlier]!r:.60} above it")
    mark = fitting[0] if len(fitting) == 1 else usual_mark
    other = "," if mark == "." else "."
    if len(fitting) > 1 and (doubtful := _first(other in text for text in texts)) is not None:
        raise refuse(doubtful, "may hold decimals or thousands; write a fourth decimal, or no thousands separator")
    plain = str.maketrans({mark: ".", **dict.fromkeys(f"{other} '’")})
    return np.array([np.nan if text in _MISSING else float(text.translate(plain)) for text in texts], float)[codes]


def _first(flags: Iterable[bool]) -> int | None:
    return next((place for place, flag in enumerate(flags) if flag), None)
