"""The files that take what a side's processes print."""

from pathlib import Path

LOGS = ("base.log", "head.log")
HEADING = "# kernelwatch: what the builds and benchmarks printed\n"
_MOST_BYTES = 1 << 16
_MOST_LINES = 60


def new_log(folder: Path, side: str) -> Path:
    log = folder / f"{side}.log"
    log.write_text(HEADING)
    return log


def read_from(log: Path, start: int) -> str:
    """The last lines that were written after the byte `start`."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - _MOST_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    # After a crash Python lists every extension module, on one line of many thousand characters.
    return "\n".join([line for line in lines if not line.startswith("Extension modules:")][-_MOST_LINES:]).strip()
