"""What a script's source says of the line that a frame has reached."""

from __future__ import annotations

import ast
import itertools
import linecache
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.comprehension)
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


def written_arguments(caller: FrameType, code: CodeType) -> dict[str, bool]:
    """The arguments that the caller's line gives to a function, other than what it got from a loop or its own caller.

    Each comes with whether it is a constant of the script, and so the same in every run.
    """
    around = _around(caller)
    calls = (node for node in around if isinstance(node, ast.Call) and _last_name(node.func) == code.co_name)
    call = next(calls, None)
    if call is None:
        return {}
    names = [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]
    plain = itertools.takewhile(lambda one: not isinstance(one, ast.Starred), call.args)
    given = {**dict(zip(names, plain)), **{one.arg: one.value for one in call.keywords if one.arg}}
    loops = (node for one in around for node in (one, *getattr(one, "generators", ())) if isinstance(node, _LOOPS))
    own = caller.f_code.co_varnames[: caller.f_code.co_argcount + caller.f_code.co_kwonlyargcount]
    handed_on = {*own, *(name for loop in loops for name in _names(loop.target))}
    constants = _constants(caller.f_code.co_filename)
    return {name: _is_constant(one, constants) for name, one in given.items() if not _read(one) & handed_on}


def is_in_loop(frame: FrameType) -> bool:
    return any(isinstance(node, (ast.For, ast.While)) or hasattr(node, "generators") for node in _around(frame))


def called_by_lambda(code: CodeType) -> str:
    """`backward` for `lambda: y.backward(dy)`."""
    called = (_last_name(body.func) for body in _lambdas_at(code) if isinstance(body, ast.Call))
    return next((name for name in called if name in _used_by(code)), "")


def lambda_text(code: CodeType) -> str:
    """The source of its body. Empty for any other function, or if its line has several that read the same names."""
    bodies = (
        [body for body in _lambdas_at(code) if _words(body) <= _used_by(code)] if code.co_name == "<lambda>" else []
    )
    if len(bodies) != 1:
        return ""
    source = "".join(linecache.getlines(code.co_filename))
    return " ".join(str(ast.get_source_segment(source, bodies[0])).split())


def _lambdas_at(code: CodeType) -> Iterator[ast.expr]:
    """The bodies of those that start on its first line."""
    nodes = ast.walk(_tree(code.co_filename))
    return (node.body for node in nodes if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno)


def _used_by(code: CodeType) -> set[str]:
    inner = (name for one in code.co_consts if isinstance(one, CodeType) for name in _used_by(one))
    return {*code.co_names, *code.co_freevars, *code.co_varnames, *inner}


def _words(expression: ast.expr) -> set[str]:
    return _read(expression) | {node.attr for node in ast.walk(expression) if isinstance(node, ast.Attribute)}


@lru_cache(maxsize=None)
def attributes_in(file: str) -> list[str]:
    return sorted({node.attr for node in ast.walk(_tree(file)) if isinstance(node, ast.Attribute)})


@lru_cache(maxsize=None)
def _constants(file: str) -> frozenset[str]:
    """The variables that are only ever assigned literals, or arithmetic on those."""
    nodes = list(ast.walk(_tree(file)))
    stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    literal: Counter[str] = Counter()
    for node in (node for node in nodes if isinstance(node, ast.Assign)):
        if _is_constant(node.value, frozenset(name for name in literal if literal[name] == stores[name])):
            literal.update(name for target in node.targets for name in _names(target))
    return frozenset(name for name in literal if literal[name] == stores[name])


def _is_constant(expression: ast.expr, constants: frozenset[str]) -> bool:
    return not any(isinstance(node, ast.Call) for node in ast.walk(expression)) and _read(expression) <= constants


def _read(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def _last_name(function: ast.expr) -> str:
    # A Triton kernel is launched as `kernel[grid](...)`.
    function = function.value if isinstance(function, ast.Subscript) else function
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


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
