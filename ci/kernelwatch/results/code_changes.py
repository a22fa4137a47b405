"""`diff.json`: what `kernelwatch diff` finds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from kernelwatch.results.atomic import write_json
from kernelwatch.results.documents import listed, reading, typed

VERSION = 1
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


def write_code_changes(found: CodeChanges, path: Path) -> None:
    write_json(path, {"version": VERSION} | asdict(found))


def read_code_changes(path: Path) -> CodeChanges:
    with reading(path, "a diff of generated code", VERSION) as document:
        notes = list(map(str, listed(document["notes"])))
        return CodeChanges(str(document["arch"]), typed(CodeChange, document["changes"]), notes)
