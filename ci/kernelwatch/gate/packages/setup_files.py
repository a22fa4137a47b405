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
            texts = list(_strings_in(ast.parse(text)).values())
    return (one for one in texts if re.match(r"[\w.\[\],-]+\s*([<>]|[=!~]=|@ )", one))


def unread_versions(script: str) -> list[str]:
    """The versions that a `setup.py` spells out, if it makes a requirement that only running it would show."""
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(script)
        strings = _strings_in(tree)
        unread = (node for node in ast.walk(tree) if isinstance(node, (ast.JoinedStr, ast.BinOp, ast.Call)))
        parts = (strings.get(part, "") for node in unread if node not in strings for part in _own_parts(node))
        if any(re.search(r"[<>=~]=($|[{%])", part) for part in parts):
            return [text for text in strings.values() if re.fullmatch(r"\d+\.\d\S*", text)]
    return []


def _own_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Of a call, the string whose method it is."""
    return ast.iter_child_nodes(node.func if isinstance(node, ast.Call) else node)


def _strings_in(tree: ast.AST) -> dict[ast.AST, str]:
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
    return {node: text for node in ast.walk(tree) if (text := text_of(node))}


def _concatenated(parts: Iterable[str | None]) -> str | None:
    parts = list(parts)
    return None if None in parts else "".join(map(str, parts))
