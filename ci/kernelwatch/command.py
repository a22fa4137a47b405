"""A command that runs a project's own benchmarks, as the settings or the command line give it."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from kernelwatch.errors import KernelwatchError

ENVIRONMENT = "commands"
"""The name of the environment that the results of commands are stored under."""
_SHELL_WORDS = frozenset(("&&", "||", "|", "|&", "&", ";", ">", ">>", "<", "2>", "2>&1", "&>"))
_SHELL_ADVICE = "no shell runs it, so put it in a script, or write sh -c '...'"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_NAMED = re.compile(r"[\w-]+: ")

Words = tuple[str, ...]


@dataclass(frozen=True)
class Command:
    words: Words
    name: str = ""
    """Leads the names of its series, where two commands would give the same."""
    folder: str = "."
    """Where it runs, from the top of the project."""

    def __post_init__(self) -> None:
        if not self.words or not self.words[0]:
            raise KernelwatchError("a command is empty")
        if _ASSIGNMENT.match(self.words[0]):
            raise KernelwatchError(f"no shell runs a command, so to set a variable write: env {self.text}")
        if any("\0" in word for word in self.words):
            raise KernelwatchError(f"the command {self.text!r} has a null character")
        if not all(character.isalnum() or character in "_-" for character in self.name):
            raise KernelwatchError(f"a command's name has only letters, digits, _ and -, unlike {self.name!r}")
        if not lies_within(self.folder):
            raise KernelwatchError(f"a command's folder must lie inside the project, unlike {self.folder!r}")

    @property
    def text(self) -> str:
        return shlex.join(self.words)

    @property
    def key(self) -> str:
        """Tells it from the project's other commands."""
        where = "" if self.folder == "." else f" (in {self.folder})"
        return f"{self.name}: {self.text}{where}" if self.name else self.text + where

    @property
    def runs_pytest(self) -> bool:
        return any(os.path.basename(word) in ("pytest", "py.test") for word in self.words)

    @property
    def arguments(self) -> list[str]:
        """What `gate` or `record` ends with to run it, from the top of the project."""
        return [*(["--in", self.folder] if self.folder != "." else []), "--", *self.words]

    def clash(self, other: str, series: str) -> str:
        """The error for a series that something else gives too."""
        remedy = 'give the command a name in the settings, as in { name = "second", run = "..." }'
        return f"{other} and `{self.text}` both have {series}; {remedy}"


def unnamed_commands(keys: Iterable[str]) -> list[Command]:
    """Those that a command line can give. One with a name must stand in the settings."""
    commands = []
    for key in keys:
        # A bracket in a word is quoted, so only a folder ends a key with one.
        text, _, folder = key[:-1].rpartition(" (in ") if key.endswith(")") else (key, "", ".")
        with suppress(ValueError, KernelwatchError):
            if not _NAMED.match(key):
                commands.append(Command(tuple(shlex.split(text)), folder=folder))
    return commands


def split_words(given: object) -> Words:
    """A list of words, or a line that is quoted as for a shell."""
    if isinstance(given, Sequence) and not isinstance(given, str) and all(isinstance(word, str) for word in given):
        return tuple(given)
    if not isinstance(given, str):
        raise KernelwatchError(f"a command is a string or a list of strings, not {given!r}")
    try:
        words = shlex.split(given)
    except ValueError as error:
        raise KernelwatchError(f"cannot split the command {given!r} into words: {str(error).lower()}") from error
    if operator := next((word for word in words if word in _SHELL_WORDS and word in given.split()), None):
        raise KernelwatchError(f"the command {given!r} has a {operator}, but {_SHELL_ADVICE}")
    if not words:
        raise KernelwatchError("a command is empty")
    return tuple(words)


def lies_within(folder: object) -> bool:
    return isinstance(folder, str) and not os.path.isabs(folder) and ".." not in PurePosixPath(folder).parts
