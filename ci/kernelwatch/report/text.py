"""Numbers and other people's text, made fit to print."""

import math
import re

from rich.text import Text

_SCALES = {
    "seconds": ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "bytes": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")),
}


def printable(text: object, keep: str = "") -> str:
    """With control codes spelled out, other than those to keep."""
    return "".join(char if char.isprintable() or char in keep else repr(char)[1:-1] for char in str(text))


def literal(text: object, style: str = "") -> Text:
    """Text that is shown as it is: neither markup nor a terminal's control codes act."""
    return Text(printable(text), style)


def exact_pattern(name: str) -> str:
    """The `--bench` pattern for one series."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", name)
    # A dot for a quote or a control code keeps the pattern legible in a shell's own quotes.
    return "^" + "".join(char if char.isprintable() and char != "'" else "." for char in escaped) + "$"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def quantity(value: float | None, unit: str) -> str:
    if value is None or math.isnan(value):
        return ""
    # asv calls the unit of a benchmark that has none "unit".
    scales = _SCALES.get(unit, ((1, "" if unit == "unit" else unit),))
    scale, name = next((pair for pair in scales if abs(value) >= 0.9995 * pair[0]), scales[-1])
    return f"{figure(value / scale)} {name}".strip()


def duration(seconds: float | None) -> str:
    return quantity(seconds, "seconds")


def figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    size = abs(float(f"{value:.3g}"))
    return f"{value:.{max(0, 2 - math.floor(math.log10(size))) if size and math.isfinite(size) else 0}f}"


def change(ratio: float | None) -> str:
    if ratio is None:
        return ""
    if ratio < 11:
        return f"{ratio - 1:+.1%}".replace("-0.0%", "+0.0%")
    return f"×{float(f'{ratio:.3g}'):g}"


def interval(low: float | None, high: float | None) -> str:
    return "" if high is None else f"{change(low)} to {change(high)}"
