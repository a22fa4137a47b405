"""The files that take what a side's processes print."""

from collections.abc import Callable
from pathlib import Path

from kernelwatch.results.atomic import replacing

LOGS = ("base.log", "head.log")
HEADING = "# kernelwatch: what the builds and benchmarks printed\n"
_MOST_BYTES = 1 << 16
_MOST_LINES = 60


def new_log(folder: Path, side: str) -> Path:
    log = folder / f"{side}.log"
    log.write_text(HEADING)
    return log


def rewrite(log: Path, edit: Callable[[str], str]) -> None:
    """Line by line, as a log may be large. Bytes that are not text stay as they are."""
    with replacing(log) as draft, log.open("rb") as old, draft.open("wb") as new:
        for line in old:
            new.write(edit(line.decode(errors="surrogateescape")).encode(errors="surrogateescape"))


def read_from(log: Path, start: int) -> str:
    """The last lines that were written after the byte `start`."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - _MOST_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    # After a crash Python lists every extension module, on one line of many thousand characters.
    return "\n".join([line for line in lines if not line.startswith("Extension modules:")][-_MOST_LINES:]).strip()
