"""What solder raises, and how an error finds the user's line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CompileError(Exception):
    """solder cannot compile a program. The message is one line that names the cause."""


class KernelError(CompileError):
    """The target's compiler refused a kernel. Whoever knows the program adds where the kernel came from."""

    def __init__(self, kernel: str, cause: str) -> None:
        super().__init__(kernel, cause)
        self.kernel, self.cause = kernel, cause

    def __str__(self) -> str:
        return f"cannot build {self.kernel}: {self.cause}"


class OutOfBounds(IndexError, RuntimeError):
    """An index tensor points outside its operand. Eager raises the one or the other, by operation."""


class Origin(str):
    """An operation's name. The user's line goes along for messages, and takes no part in equality or in the cache."""

    line = ""


def origin(name: str, line: str) -> Origin:
    made = Origin(name)
    made.line = line
    return made


def describe(origins: Iterable[str]) -> str:
    lines: dict[str, list[str]] = {}
    for name in origins:
        lines.setdefault(getattr(name, "line", ""), []).append(name)
    return "; ".join(", ".join(names) + f" at {line}" * bool(line) for line, names in lines.items())


def summary(error: BaseException) -> str:
    """Compilers put a listing first and the cause last."""
    return f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2].strip()}".removesuffix(": ")


@contextmanager
def blame(origins: Iterable[str]) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names these operations."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"cannot compile {describe(origins)}: {summary(error)}") from error
