"""Reading and writing versioned documents, whose fields a dataclass or a msgspec struct declares."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.fingerprint import Fingerprint, inline_kernels, share_kernels
from kernelwatch.results.atomic import write_text

MOST_BYTES = 256 * 2**20

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    version: int


@dataclass(frozen=True)
class Format(Generic[T]):
    """A kind of document. Its `version` is stored beside the fields of `record`, and unknown fields are ignored."""

    title: str
    """Completes the error "FILE is not ...", as in "a verdict"."""
    version: int
    record: type[T]
    migrate: Callable[[Any], None] | None = None
    """Edits a parsed document from an older release, so that it fits `record`."""
    allow_nan: bool = False
    """Whether it may hold NaN and infinity, which strict JSON lacks."""

    def read(self, path: Path) -> T:
        if path.stat().st_size > MOST_BYTES or not path.is_file():
            limit = f"it must be a regular file of at most {MOST_BYTES >> 20} MiB"
            raise KernelwatchError(f"{path} is not {self.title}: {limit}")
        return self.loads(path.read_bytes(), path)

    def loads(self, text: str | bytes, source: str | Path) -> T:
        # msgspec's own parser refuses lone surrogates, which names from a file system may hold.
        number = float if self.allow_nan else _finite
        with self._naming(source):
            document = json.loads(text, parse_constant=number, parse_float=number, object_hook=inline_kernels)
        return self.convert(document, source)

    def convert(self, document: object, source: str | Path) -> T:
        """Check a document that is parsed already, such as one in TOML."""
        with self._naming(source):
            version = msgspec.convert(document, _Versioned).version
            if version > self.version:
                raise KernelwatchError(f"{source} has format version {version}; upgrade kernelwatch to read it")
            if self.migrate:
                self.migrate(document)
            return msgspec.convert(document, self.record)

    def write(self, path: Path, record: T) -> None:
        write_text(path, self.dumps(record, indent=2) + "\n")

    def dumps(self, record: T, indent: int | None = None) -> str:
        document = {"version": self.version} | _fields(record)
        return json.dumps(document, default=_fields, indent=indent, allow_nan=self.allow_nan)

    @contextmanager
    def _naming(self, source: str | Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise KernelwatchError(f"{source} is not {self.title}: {error}") from error


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, Fingerprint):
        return share_kernels(record)
    if isinstance(record, msgspec.Struct):
        return dict(msgspec.to_builtins(record))
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a number")
    return number
