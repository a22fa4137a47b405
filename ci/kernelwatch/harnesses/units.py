"""Units as other tools and people write them."""

import re
from dataclasses import replace
from functools import cache

from kernelwatch.harnesses.reading import Reading
from kernelwatch.series import Series

_TIMES = {
    "ns|nsecs?|nanos|nanoseconds?": 1e9,
    "[uµμ]s|[uµμ]secs?|micros|microseconds?": 1e6,
    "ms|msecs?|millis|milliseconds?": 1e3,
    "s|secs?|seconds?": 1.0,
    "mins?|minutes?": 1 / 60,
}
_TIME = re.compile(r"(?:[a-z ]*(?:time|latency|duration),?[ _/]?(?:in )?)?(\w+)(?:(?:/| per )(?:op|it|iter\w*|call))?")


def in_unit(reading: Reading, unit: str) -> Reading:
    """With any time in seconds, as everything else here has it."""
    count = per_second(unit)
    series = replace(reading.series, unit="seconds" if count else unit)
    return replace(reading, series=series, samples=tuple(value / (count or 1) for value in reading.samples))


def known_unit(label: str) -> str:
    """The unit in a label such as `GB/s` or `Time (ms)`. Empty unless it is a time, a rate or a size."""
    inner = split_title(label)[1]
    for unit in (inner, label.strip()):
        if unit and (per_second(unit) or not Series("", unit=unit).direction_in_doubt()):
            return unit
    return ""


def split_title(title: str) -> tuple[str, str]:
    """`Triton (GB/s)` gives `Triton` and `GB/s`, and `Triton (fp16) (Time (ms))` ends in `Time (ms)`."""
    title, depth = title.strip(), 0
    if not title.endswith((")", "]")):
        return title, ""
    for at in reversed(range(len(title))):
        depth += (title[at] in ")]") - (title[at] in "([")
        if depth == 0:
            return title[:at].strip(), title[at + 1 : -1].strip()
    return title, ""


@cache
def per_second(unit: str) -> float | None:
    """How many of it make a second. None unless it is a time."""
    match = _TIME.fullmatch(unit.strip().lower())
    return next((count for names, count in _TIMES.items() if match and re.fullmatch(names, match[1])), None)
