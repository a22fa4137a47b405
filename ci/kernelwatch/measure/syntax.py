"""The code behind a function or a global name, without comments or layout."""

import ast
import copy
import functools
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple, TypeVar

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Node = TypeVar("_Node", bound=ast.AST)


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def module_source(function: FunctionType) -> str:
    return "".join(inspect.findsource(function)[0])


class _Import(NamedTuple):
    module: str
    name: str


def bindings(source: str, name: str) -> Iterator[tuple[ast.stmt, _Import | None]]:
    """The statements at the top of a module that bind a name, or change what it holds."""
    for statement in _parse(source).body:
        if isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                if (alias.asname or alias.name) in (name, "*"):
                    module = "." * statement.level + (statement.module or "")
                    yield statement, _Import(module, name if alias.name == "*" else alias.name)
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            if statement.name == name:
                yield statement, None
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(name in names_in(target) for target in targets):
                yield statement, None
        elif isinstance(statement, ast.If | ast.With | ast.Try):
            stored = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
            if any(getattr(node, "id", None) == name for node in stored):
                yield statement, None


@functools.cache
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def definition_of(function: FunctionType) -> _Definition:
    code = function.__code__
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    candidates: list[_Definition] = []
    for node in _definitions(module_source(function)):
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        if first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name:
            candidates.append(node)
    # Of several lambdas on one line, it is the one whose body this code runs.
    return max(candidates, key=lambda node: isinstance(node, ast.Lambda) and _start(node.body) in starts)


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


@functools.cache
def _definitions(source: str) -> list[_Definition]:
    return [node for node in ast.walk(_parse(source)) if isinstance(node, _Definition)]


@functools.cache
def bare(definition: _Node) -> _Node:
    """The definition without its decorators, annotations and docstrings. It is shared, and not to be changed."""
    bare = copy.deepcopy(definition)
    for node in ast.walk(bare):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
    return bare
