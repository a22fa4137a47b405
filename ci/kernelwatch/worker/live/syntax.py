"""What a script's source says of the line that a frame has reached."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def loop_variables(frame: FrameType) -> list[str]:
    """Of the loops around the frame's line, outermost first. A mere index is left out, as an added size shifts it."""
    has_own_frame = frame.f_code.co_name in _COMPREHENSIONS
    names = []
    for node in _around(frame):
        if isinstance(node, ast.For) and not has_own_frame and frame.f_lineno >= node.body[0].lineno:
            names += _targets(node.target, node.iter, node)
        is_inlined = sys.version_info >= (3, 12) and not isinstance(node, ast.GeneratorExp)
        for loop in getattr(node, "generators", ()) if has_own_frame or is_inlined else ():
            names += _targets(loop.target, loop.iter, node)
    return [name for name in names if not name.startswith("_")]


def assigned_in_loops(frame: FrameType) -> list[str]:
    loops = (node for node in _around(frame) if isinstance(node, (ast.For, ast.While)))
    assignments = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Assign))
    return [name for one in assignments for target in one.targets for name in _names(target)]


def passed_on(frame: FrameType) -> list[str]:
    """The variables that the calls on the frame's line pass as they are."""
    calls = (node for node in _around(frame) if isinstance(node, ast.Call))
    arguments = (one for call in calls for one in (*call.args, *(keyword.value for keyword in call.keywords)))
    return [one.id for one in arguments if isinstance(one, ast.Name)]


def called_by_lambda(code: CodeType) -> str:
    """`backward` for `lambda: y.backward(dy)`."""
    for node in ast.walk(_tree(code.co_filename)):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno and isinstance(node.body, ast.Call):
            function = node.body.func
            # A Triton kernel is launched as `kernel[grid](...)`.
            function = function.value if isinstance(function, ast.Subscript) else function
            name = getattr(function, "attr", None) or getattr(function, "id", "")
            if name in (*code.co_names, *code.co_freevars, *code.co_varnames):
                return str(name)
    return ""


@lru_cache(maxsize=None)
def attributes_in(file: str) -> list[str]:
    return sorted({node.attr for node in ast.walk(_tree(file)) if isinstance(node, ast.Attribute)})


@lru_cache(maxsize=None)
def _tree(file: str) -> ast.AST:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse("".join(linecache.getlines(file)))
    return ast.parse("")


def _around(frame: FrameType) -> list[ast.AST]:
    return _nodes_around(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)


@lru_cache(maxsize=None)
def _nodes_around(file: str, function: str, line: int) -> list[ast.AST]:
    """The nodes of a function that hold a line, outermost first."""
    found: list[ast.AST] = []
    for node in _holding(_tree(file), line):
        is_own = isinstance(node, _FUNCTIONS) and node.name == function
        if is_own or (isinstance(node, ast.Lambda) and function == "<lambda>"):
            found = []
        else:
            found.append(node)
    return found


def _holding(node: ast.AST, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
            yield child
            yield from _holding(child, line)


def _targets(target: ast.expr, source: ast.expr, loop: ast.AST) -> list[str]:
    function = getattr(getattr(source, "func", None), "id", "")
    if function == "enumerate" and isinstance(target, ast.Tuple):
        return [name for element in target.elts[1:] for name in _names(element)]
    if function == "range":
        indices = {name for node in ast.walk(loop) if isinstance(node, ast.Subscript) for name in _index(node)}
        return [name for name in _names(target) if name not in indices]
    return _names(target)


def _index(node: ast.Subscript) -> list[str]:
    index = node.slice if sys.version_info >= (3, 9) else getattr(node.slice, "value", None)
    return [index.id] if isinstance(index, ast.Name) and isinstance(node.ctx, ast.Load) else []


def _names(target: ast.expr) -> list[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for element in target.elts for name in _names(element)]
    return [target.id] if isinstance(target, ast.Name) else []
