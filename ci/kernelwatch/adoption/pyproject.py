"""Commands added to a `pyproject.toml`, with the rest of the file kept byte for byte."""

import json
import shlex
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, InlineTable

from kernelwatch.command import Command, Words
from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing

_BYTE_ORDER_MARK = "\ufeff"

Entry = str | dict[str, str]
Table = Mapping[str, list[Entry]]


def table_of(commands: Sequence[Command], build: Sequence[Words]) -> Table:
    entries: list[Entry] = [{"run": one.text, "name": one.name} if one.name else one.text for one in commands]
    table: Table = {"commands": entries, "build": [shlex.join(step) for step in build]}
    return {key: lines for key, lines in table.items() if lines}


def own_table(path: Path) -> Mapping[str, object]:
    """`[tool.kernelwatch]` as it is written, which tells an empty list from a missing one."""
    text = _read(path).removeprefix(_BYTE_ORDER_MARK)
    try:
        return dict(tomllib.loads(text).get("tool", {}).get("kernelwatch", {})) if "kernelwatch" in text else {}
    except (ValueError, TypeError, AttributeError) as error:
        raise KernelwatchError(f"cannot read {path}: {error}") from error


def with_table(path: Path, table: Table) -> bytes:
    """The file's content with the keys added. The file need not exist."""
    whole = _read(path)
    text = whole.removeprefix(_BYTE_ORDER_MARK)
    is_windows = 0 < text.count("\r\n") == text.count("\n")
    try:
        edited = _add(text.replace("\r\n", "\n") if is_windows else text, table)
    except (ValueError, TypeError, AttributeError, TOMLKitError) as error:
        raise KernelwatchError(f"cannot add the commands to {path}: {error}") from error
    edited = edited.replace("\n", "\r\n") if is_windows else edited
    return (whole.removesuffix(text) + edited).encode(errors="surrogateescape")


def write(path: Path, content: bytes) -> None:
    """A link stays a link, and the file keeps its mode."""
    with replacing(path.resolve()) as draft:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _array(entries: list[Entry]) -> Array:
    array = tomlkit.array()
    for entry in entries:
        if isinstance(entry, str):
            array.append(entry)
        else:
            table = tomlkit.inline_table()
            table.update(entry)
            array.append(table)
    return array.multiline(len(entries) > 1)


def _add(text: str, table: Table) -> str:
    expected = tomllib.loads(text)
    is_new = "kernelwatch" not in expected.get("tool", {})
    expected.setdefault("tool", {}).setdefault("kernelwatch", {}).update(table)
    arrays = {key: _array(lines) for key, lines in table.items()}
    if is_new and not isinstance(tomlkit.parse(text).get("tool"), InlineTable):
        # At the end, as tomlkit would put it between another table and the comment above that.
        gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
        edited = text + gap + tomlkit.dumps({"tool": {"kernelwatch": arrays}})
    else:
        document: Any = tomlkit.parse(text)
        if is_new:
            document["tool"]["kernelwatch"] = tomlkit.inline_table()
        document["tool"]["kernelwatch"].update(arrays)
        edited = tomlkit.dumps(document)
    # As text, since NaN differs from itself.
    if json.dumps(tomllib.loads(edited), sort_keys=True, default=str) != json.dumps(
        expected, sort_keys=True, default=str
    ):
        raise ValueError("its layout would change its meaning; write [tool.kernelwatch] as a table of its own")
    return edited
