"""The requirements in `setup.py` and `setup.cfg`, read without running anything."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress


def of_setup(name: str, text: str) -> Iterator[str]:
    """Any string that limits a version, as `setup.py` may build its lists in any way."""
    texts = [line.strip().removeprefix("install_requires").lstrip(" =") for line in text.splitlines()]
    if name == "setup.py":
        texts = []
        with suppress(SyntaxError, ValueError):
            texts = _strings_in(ast.parse(text))
    return (one for one in texts if re.match(r"[\w.\[\],-]+\s*([<>]|[=!~]=|@ )", one))


def _strings_in(tree: ast.AST) -> list[str]:
    """Also those that are put together from constants."""
    constants: dict[str, str] = {}

    def text_of(node: ast.AST) -> str | None:
        match node:
            case ast.Constant(value=value):
                return str(value)
            case ast.Name(id=name):
                return constants.get(name)
            case ast.FormattedValue(value=inner):
                return text_of(inner)
            case ast.JoinedStr(values=parts):
                return _concatenated(map(text_of, parts))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return _concatenated([text_of(left), text_of(right)])
            case ast.BinOp(left=ast.Constant(value=str(pattern)), op=ast.Mod(), right=right):
                return (value := text_of(right)) and pattern.replace("%s", value)
            case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(pattern)), attr="format"), args=[only]):
                return (value := text_of(only)) and pattern.replace("{}", value)
        return None

    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if node.value and (text := text_of(node.value)):
                    constants.setdefault(name, text)
    return list(filter(None, map(text_of, ast.walk(tree))))


def _concatenated(parts: Iterable[str | None]) -> str | None:
    parts = list(parts)
    return None if None in parts else "".join(map(str, parts))
