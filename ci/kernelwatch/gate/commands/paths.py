"""Keeps a command out of the user's working tree, where it would find the same code on both sides, and leave files."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernelwatch.command import Command, Words
from kernelwatch.git_command import ask_git
from kernelwatch.portable.origin import is_environment

ORIGINAL_SETTING = "kernelwatch.original"
_END = r"[^\s'\":;,]*"


def within(path: str | Path, top: Path) -> Path | None:
    """An absolute path from `top` on, if it leads there by any link. An environment in the tree does not count."""
    found = (_within(path, one) for one in spellings(top)) if os.path.isabs(path) else ()
    return next((inner for inner in found if inner is not None), None)


@cache
def spellings(top: Path) -> list[Path]:
    """On a cluster's node the working tree is a copy, and scripts and variables may still name the original."""
    original = ask_git(top, "config", "--local", ORIGINAL_SETTING)
    return [top, Path(original)] if original else [top]


@cache
def folder_spellings(folder: Path) -> list[Path]:
    """The same for any folder of the working tree."""
    top = Path(os.path.normpath(folder / ask_git(folder, "rev-parse", "--show-cdup")))
    return [one / folder.relative_to(top) for one in spellings(top)]


def _within(path: str | Path, top: Path) -> Path | None:
    given = Path(os.path.normpath(path))
    for start in reversed([given, *given.parents]):
        if (real := Path(os.path.realpath(start))).is_relative_to(top):
            inner = real.relative_to(top) / given.relative_to(start)
            return None if any(is_environment(top / one) for one in (inner, *inner.parents) if one.name) else inner
    return None


def relocated(words: Words, top: Path, folder: Path) -> Words:
    """So that they mean the same in a copy of the repository: paths into it relative, and other paths absolute."""
    embedded = re.compile(rf"(?<![\w./:])({re.escape(str(top))}{_END}|/{_END})")

    def relative(path: str) -> str:
        inner = within(path, top)
        return path if inner is None else os.path.join(".", os.path.relpath(top / inner, folder))

    def moved(word: str) -> str:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        path = os.path.normpath(folder / value)
        if os.path.isabs(value) and within(value, top):
            return option + equals + relative(value)
        if "/" in value and not os.path.isabs(value) and os.path.exists(path) and not within(path, top):
            return option + equals + path
        return embedded.sub(lambda match: relative(match[0]), word)

    return tuple(map(moved, words))


def with_words(command: Command, top: Path, root: Path) -> Command:
    return replace(command, words=relocated(command.words, top, root / command.folder))


def in_copy(variables: Mapping[str, str], top: Path, copy: Path, scratch: Path) -> dict[str, str]:
    """With the copy's paths for the working tree's, whether or not it has them. `scratch` may lie in the tree."""

    def moved(path: str) -> str:
        inner = None if Path(path).is_relative_to(scratch) else within(path, top)
        return path if inner is None else str(copy / inner)

    return {
        name: value if name.startswith("KERNELWATCH_") else os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in variables.items()
    }


def paths_in(variables: Mapping[str, str], top: Path) -> list[str]:
    """The files and folders of the working tree that they name."""
    values = (value for name, value in variables.items() if not name.startswith("KERNELWATCH_") and name != "OLDPWD")
    found = (within(path, top) for value in values for path in value.split(os.pathsep))
    return [path.as_posix() for path in found if path and path.name and os.path.exists(top / path)]


def named_paths(command: Command, root: Path, top: Path) -> list[str]:
    """The files and folders of the tree at `top` that the command names, from `top`."""
    found = (within(root / command.folder / word, top) for word in _path_like(command.words))
    return list(dict.fromkeys(path.as_posix() for path in found if path and path.name and os.path.exists(top / path)))


def _path_like(words: Words) -> Iterator[str]:
    for before, word in zip(("", *words), words, strict=False):
        if before == "-m":
            yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))
        elif before == "-c":
            yield from (part for part in re.split(r"[\s;&|<>'\"]+", word) if "/" in part or "." in part)
        elif before or "/" in word:
            yield word.rpartition("=")[2].partition("::")[0] if word.startswith("-") else word.partition("::")[0]
