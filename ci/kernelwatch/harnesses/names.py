"""Names for the benchmarks of other harnesses. A result gets the same name whether it is measured or imported."""

import hashlib
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from kernelwatch.series import CASE, Series

_ORDER = "order"
_PLACE = re.compile(r"'[0-9]+ of [0-9]+'")
_SUITE_FOLDERS = ("bench", "benchmark", "benchmarks")
_SCRIPTS = re.compile(rf"\b({'|'.join(_SUITE_FOLDERS)})/scripts(?=/)")
_ADDRESS = re.compile(r" (object )?at 0x[0-9a-f]+")
_UNSERIALIZABLE = re.compile(r"UNSERIALIZABLE\[(.*)\]", re.DOTALL)
_DATA = re.compile(r"\b(tensor|array)\(")
"""A tensor prints as its values, which may be random."""
_LONGEST_VALUE = 80
_DECIMAL = re.compile(r"-?[0-9]+\.(0+|[0-9]{6,})")
"""Other decimals stay as written, or versions 3.1 and 3.10 would be one."""
_LITERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|True|False|None")
_DOT_IN_A_WORD = re.compile(r"\.(?![A-Za-z_])|\.(?=[^<(\[]*[>)\]])")


def benchmark_name(*parts: str) -> str:
    """Dotted, and without the brackets that would start its parameters."""
    text = ".".join(part for part in parts if part).translate(str.maketrans("()", "[]"))
    return " ".join("".join(one if one.isprintable() else " " for one in text).split())


def native_name(*parts: str) -> str:
    """For names from C++, where a dot in a number or a template's arguments starts no suite."""
    return benchmark_name(*(_DOT_IN_A_WORD.sub("_", part) for part in parts))


def module_name(file: str) -> str:
    """`norm.bench_rms` for `benchmarks/norm/bench_rms.py`."""
    *folders, name = PurePosixPath(_SCRIPTS.sub(r"\1", file)).parts
    return ".".join([*(folder for folder in folders if folder not in (*_SUITE_FOLDERS, "/")), name.removesuffix(".py")])


def series_of(benchmark: str, params: Mapping[str, str], unit: str = "seconds", higher: bool | None = None) -> Series:
    """`params` holds each value's repr."""
    return Series(benchmark, tuple(params.values()), unit, higher, tuple(params))


def numbering(place: int, total: int) -> dict[str, str]:
    """The parameter of calls that nothing else tells apart."""
    return {_ORDER: repr(f"{place} of {total}")}


def is_numbered(series: Series) -> bool:
    """The script may have an `order` of its own, and ours is then `order'`."""
    params = zip(series.param_names, series.params, strict=True)
    return any(name.rstrip("'") == _ORDER and _PLACE.fullmatch(value) for name, value in params)


def cell_repr(text: str) -> str:
    """For a parameter that a file gives as text, whatever its type was. pandas writes a size as `1024.000000`."""
    if _DECIMAL.fullmatch(text):
        return repr(float(text)).removesuffix(".0")
    return text if _LITERAL.fullmatch(text) else repr(text)


def pytest_series(node_id: str, params: Mapping[str, object] | None, by_id: bool = False) -> Series:
    """`params` are as pytest-benchmark writes them in JSON.

    Their values name the series, as an id such as `shape0` shifts when a size is added. `by_id` is for tests that
    their values do not tell apart.
    """
    file, _, test = node_id.partition("::")
    path, _, case = test.partition("[")
    benchmark = benchmark_name(module_name(file), *path.split("::"))
    values = {name: _shortened(_json_repr(value)) for name, value in sorted((params or {}).items())}
    if by_id or not values or any(map(_DATA.search, values.values())):
        values = {CASE: repr(case.removesuffix("]"))} if case else {}
    return series_of(benchmark, values)


def holds_index(case: str, params: Mapping[str, object]) -> bool:
    """pytest numbers the values that it cannot tell apart by their place, after the argument's name or their own."""
    stems = "|".join(map(re.escape, re.findall(r"<lambda>|\w+", repr(params))))
    return bool(stems and re.search(rf"(^|-)({stems})_?\d+($|-)", case))


def whole_series(words: Sequence[str]) -> Series:
    """For a command that is timed whole: `whole.python('train.py --steps 10')`.

    A program that is given with its folder keeps the whole command, so `old/sort` and `new/sort` stay apart.
    """
    program = PurePosixPath(words[0])
    benchmark = benchmark_name("whole", _shortened(program.name or words[0]).replace(".", "_"))
    rest = words if len(program.parts) > 1 else words[1:]
    return series_of(benchmark, {"command": repr(_shortened(shlex.join(rest)))} if rest else {})


def _shortened(text: str) -> str:
    """Different texts stay different."""
    if len(text) <= _LONGEST_VALUE:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{text[: _LONGEST_VALUE - 12]}... {digest}"


def _json_repr(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_json_repr, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_json_repr(item)}" for key, item in sorted(value.items())) + "}"
    if isinstance(value, str) and (other := _UNSERIALIZABLE.fullmatch(value)):
        return " ".join(_ADDRESS.sub("", other[1]).split())
    return repr(value)
