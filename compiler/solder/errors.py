"""What solder raises, and how an error finds the user's line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CompileError(Exception):
    """solder cannot compile a program. The message is one line that names the cause."""


class TritonError(CompileError):
    """Triton cannot build or load a kernel. The pipeline adds the user's line."""

    def __init__(self, kernel: str, cause: str) -> None:
        super().__init__(kernel, cause)
        self.kernel, self.cause = kernel, cause

    def __str__(self) -> str:
        return f"cannot build {self.kernel}: {self.cause}"


class CppError(CompileError):
    """The C++ compiler failed. If its `log` names a kernel, the pipeline adds the user's line."""

    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        self.cause, self.log = cause, log


class OutOfBounds(IndexError, RuntimeError):
    """An index tensor points outside its operand. Eager raises IndexError or RuntimeError, by operation."""


class Origin(str):
    """An operation's name. It carries the user's line for messages, which equality and cache keys ignore."""

    line = ""


def describe(origins: Iterable[str]) -> str:
    """As in `mul, sum at model.py:12; add at model.py:13`."""
    names_by_line: dict[str, list[str]] = {}
    for name in origins:
        names_by_line.setdefault(getattr(name, "line", ""), []).append(name)
    groups = []
    for line, names in names_by_line.items():
        listed = ", ".join(names)
        groups.append(f"{listed} at {line}" if line else listed)
    return "; ".join(groups)


def summary(error: BaseException) -> str:
    """The error's type and last line. Compilers put a source listing first and the cause last."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[-1].strip()}" if lines else type(error).__name__


@contextmanager
def blame(origins: Iterable[str]) -> Iterator[None]:
    """Turn any exception into a CompileError that names these operations."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"cannot compile {describe(origins)}: {summary(error)}") from error
