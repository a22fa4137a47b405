"""Finds the functions and classes that a change renames, by their text, as git does for files."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

_LEAST_ALIKE = 0.5
_TOKEN = re.compile(r"\w+|\S")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def find_renames(base: Path, head: Path, changed: Sequence[str], wanted: Collection[str]) -> dict[str, str]:
    """The new name of each `wanted` one that is gone, if each of the two is more like the other than any else is."""
    before, after = (_definitions(top / name for name in changed if name.endswith(".py")) for top in (base, head))
    gone = (before.keys() - after.keys()).intersection(wanted)
    new = (after.keys() - before.keys()).intersection(wanted)
    likeness = {
        old: {name: SequenceMatcher(None, before[old], after[name], autojunk=False).ratio() for name in new}
        for old in gone
    }
    renames = {}
    for old in gone:
        name = _best(likeness[old])
        if name and _best({one: likeness[one][name] for one in gone}) == old:
            renames[old] = name
    return renames


def _best(likeness: dict[str, float]) -> str | None:
    most = max([_LEAST_ALIKE, *likeness.values()])
    best = [name for name, value in likeness.items() if value == most]
    return best[0] if len(best) == 1 else None


def _definitions(files: Iterable[Path]) -> dict[str, list[str]]:
    """The tokens of each, without its own name."""
    found: dict[str, list[str]] = {}
    for file in files:
        with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, _DEFINITIONS):
                    tokens = _TOKEN.findall(ast.unparse(node))
                    found.setdefault(node.name, []).extend(token for token in tokens if token != node.name)
    return found
