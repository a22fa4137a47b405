"""The commands of CMake that only compute a variable."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress

from kernelwatch.adoption.survey.cmake_syntax import UNKNOWN, regular_expression

_PATH_PARTS: dict[str, Callable[[str], str]] = {
    "NAME": posixpath.basename,
    "FILENAME": posixpath.basename,
    "NAME_WE": lambda path: posixpath.basename(path).partition(".")[0],
    "STEM": lambda path: posixpath.basename(path).partition(".")[0],
    "NAME_WLE": lambda path: posixpath.splitext(posixpath.basename(path))[0],
    "DIRECTORY": posixpath.dirname,
    "PATH": posixpath.dirname,
    "PARENT_PATH": posixpath.dirname,
}


def computed(words: list[str], value: Callable[[str], str]) -> dict[str, str]:
    """The variables that a command sets. `words` start with its name, and `value` reads a variable."""
    match words:
        case ["get_filename_component", name, path, part, *_]:
            return {name: _PATH_PARTS[part](path) if part in _PATH_PARTS and UNKNOWN not in path else UNKNOWN}
        case ["cmake_path", "GET", path, part, name] if part in _PATH_PARTS and UNKNOWN not in value(path):
            return {name: _PATH_PARTS[part](value(path))}
        case ["list", "APPEND", name, *added]:
            return {name: ";".join(items(value(name)) + added)}
        case ["list", "REMOVE_ITEM", name, *removed] if UNKNOWN not in "".join(removed):
            return {name: ";".join(one for one in items(value(name)) if one not in removed)}
        case ["list", "SORT" | "REMOVE_DUPLICATES" | "REVERSE", *_]:
            return {}
        case ["list", "GET" | "LENGTH" | "JOIN" | "FIND" | "SUBLIST", *_, name] | ["math", _, name, *_]:
            return {name: UNKNOWN}
        case ["list", _, name, *_] | ["string", "REGEX", "MATCH" | "MATCHALL", _, name, *_]:
            return {name: UNKNOWN}
        case ["string", "REPLACE", old, new, name, *inputs] if UNKNOWN not in old:
            return {name: "".join(inputs).replace(old, new)}
        case ["string", "REGEX", "REPLACE", pattern, new, name, *inputs]:
            return {name: _replace(pattern, new, "".join(inputs))}
        case ["string", "TOLOWER" | "TOUPPER" as case, text, name]:
            return {name: text.lower() if case == "TOLOWER" else text.upper()}
        case ["string", "APPEND", name, *inputs]:
            return {name: value(name) + "".join(inputs)}
        case ["string", "PREPEND", name, *inputs]:
            return {name: "".join(inputs) + value(name)}
        case ["string", "CONCAT", name, *inputs]:
            return {name: "".join(inputs)}
        case ["file", "RELATIVE_PATH", name, folder, path] if folder.startswith("/") and path.startswith("/"):
            return {name: UNKNOWN if UNKNOWN in folder + path else posixpath.relpath(path, folder)}
        case ["string" | "cmake_path" | "file", *_, name] if name.isidentifier():
            return {name: UNKNOWN}
    return {}


def parsed_arguments(prefix: str, flags: str, single: str, multiple: str, words: list[str]) -> dict[str, str]:
    """The variables that `cmake_parse_arguments` sets."""
    lists: dict[str, list[str]] = {name: [] for name in (*items(single), *items(multiple), "UNPARSED_ARGUMENTS")}
    current = "UNPARSED_ARGUMENTS"
    for word in words:
        if word in lists:
            current = word
        elif word in items(flags):
            current = "UNPARSED_ARGUMENTS"
        else:
            lists[current].append(word)
            current = "UNPARSED_ARGUMENTS" if current in items(single) else current
    found = {f"{prefix}_{name}": ";".join(values) for name, values in lists.items()}
    return found | {f"{prefix}_{flag}": str(flag in words).upper() for flag in items(flags)}


def items(value: str) -> list[str]:
    return [one for one in value.split(";") if one]


def _replace(pattern: str, new: str, text: str) -> str:
    with suppress(re.error):
        if UNKNOWN not in text and (expression := regular_expression(pattern)):
            return expression.sub(new, text)
    return UNKNOWN
