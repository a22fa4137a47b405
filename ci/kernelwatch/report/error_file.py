"""The error that stopped a command, kept for the comment. Its first line is the cause, and the rest a trace."""

import os
from contextlib import suppress
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.redaction import without_secrets
from kernelwatch.results.atomic import write_text

ERROR = "error.txt"
_MOST_CAUSE, _MOST_TRACE = 2000, 20_000


def leave_error(cause: str, trace: str) -> None:
    """Writes it to the file that `KERNELWATCH_ERROR_FILE` names, if any."""
    if not (path := os.environ.get("KERNELWATCH_ERROR_FILE")):
        return
    cause, _, rest = without_secrets(f"{cause}\n{trace}", os.environ).partition("\n")
    text = f"{cause[:_MOST_CAUSE]}\n{rest[-_MOST_TRACE:]}"
    # The error has been printed, and a second one would only hide it.
    with suppress(OSError):
        write_text(Path(path), text.encode(errors="backslashreplace").decode())


def read_error(folder: Path) -> KernelwatchError | None:
    """The folder may come from a pull request's code."""
    path = folder / ERROR
    if path.is_symlink() or not path.is_file():
        return None
    with path.open(encoding="utf-8", errors="replace") as file:
        cause, _, trace = file.read(10 * (_MOST_CAUSE + _MOST_TRACE)).partition("\n")
    return KernelwatchError(cause, trace)
