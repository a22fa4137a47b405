"""Reading versioned JSON into typed records, from a file that anybody may have written."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.fields import T, from_fields

MOST_BYTES = 256 * 2**20


@contextmanager
def reading(path: Path, what: str, version: int) -> Iterator[Any]:
    """Yields the document. Whatever the block finds amiss in it is an error that names the file."""
    if path.stat().st_size > MOST_BYTES or not path.is_file():
        raise KernelwatchError(f"{path} is not {what}: it must be a regular file of at most {MOST_BYTES >> 20} MiB")
    try:
        document = json.loads(path.read_bytes(), parse_constant=_finite, parse_float=_finite)
        if document["version"] > version:
            raise KernelwatchError(f"{path} has format version {document['version']}; upgrade kernelwatch to read it")
        yield document
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise KernelwatchError(f"{path} is not {what}: {one_line(error)}") from error


def typed(kind: type[T], entries: list[dict[str, Any]]) -> list[T]:
    types, read = get_type_hints(kind), [from_fields(kind, entry) for entry in listed(entries)]
    for name, value in (item for one in read for item in vars(one).items()):
        if not _is_a(value, types[name]):
            raise TypeError(f"{name} cannot be {value!r:.40}")
    return read


def listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"{value!r:.40} is not a list")
    return value


def _is_a(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if type(value) is int:
        # JSON does not tell 1 from 1.0.
        return math.isfinite(value) and (kind is int or isinstance(0.0, kind))
    return isinstance(value, kind)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a number")
    return number
