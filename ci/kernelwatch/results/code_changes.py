"""`diff.json`: what `kernelwatch diff` finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelwatch.results.stored import Format

WORST_FIRST = ("failed", "changed", "added", "removed", "same")


@dataclass(frozen=True)
class CodeChange:
    benchmark: str
    status: Literal["failed", "changed", "added", "removed", "same"]
    cause: str = ""
    diff: str = ""
    blocks: bool = False


@dataclass(frozen=True)
class CodeChanges:
    arch: str
    changes: list[CodeChange]
    notes: list[str]


_FORMAT = Format("a diff of generated code", 1, CodeChanges)


def write_code_changes(found: CodeChanges, path: Path) -> None:
    _FORMAT.write(path, found)


def read_code_changes(path: Path) -> CodeChanges:
    return _FORMAT.read(path)
