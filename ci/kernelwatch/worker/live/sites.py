"""Describes the place in a script from which a timer was called. docs/reference/commands.md gives the rules.

What names a timing follows from the script's structure, not from which other timings it makes: so a size can be added.
"""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Dict, NamedTuple, Tuple

import kernelwatch
from kernelwatch.worker.live import syntax
from kernelwatch.worker.live.hooks import TREE_VARIABLE
from kernelwatch.worker.live.timed import Site
from kernelwatch.worker.live.values import array, fields_of, leaves, referred_to, simple
from kernelwatch.worker.live.workload import Workload

_NOT_THE_PROJECTS = (os.path.dirname(os.__file__) + os.sep, kernelwatch.__path__[0] + os.sep, "<frozen")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/bin/py\.?test$")
_TUNER = re.compile(r"(?i)auto_?tun(e|er|ing)(?![a-z])|tuner(?![a-z])|(^|\.)_?tun(e|ing)(?![a-z])|^torch\._inductor\.")
_OWN_TUNER = re.compile(r"(?i)_?(auto_?)?tuner?")
_INDUCTORS_TIMER = "torch._inductor.runtime.benchmarking"
# These say how to time or report, and not what.
_INCIDENTAL = re.compile(
    r"(?i)(n|num)?_?(warm_?ups?|reps?|repeats?|iters?|iterations|runs|trials|rounds)(_\w+)?|quantiles|return_mode"
    r"|min_run_time|verbose|quiet|debug|seed|port|overwrite|(print|show|save|out|output)(_\w+)?|\w*(path|dir|file)"
)
_LONGEST_LINE = 80

Scope = Tuple[FrameType, Dict[str, Any]]
"""A frame and its variables."""


@dataclass
class Surroundings:
    """What a harness knows of the timings that are made just now."""

    test: str = ""
    test_params: dict[str, Any] = field(default_factory=dict)
    plot: str = ""
    point: dict[str, str] | None = None
    timings: int = 0
    """How many the script has made."""
    plotted: Any = None
    """The code of the function that `perf_report` has called."""


surroundings = Surroundings()


def is_tuning() -> bool:
    """Whether an autotuner is among the callers."""
    frames = _stack()
    own = [frame for frame in frames if _is_projects(frame)]
    script = _script(own)[0].f_code.co_filename if own else ""
    for frame in frames:
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if frame.f_code.co_filename == script:
            if _OWN_TUNER.fullmatch(function):
                return True
        elif module != _INDUCTORS_TIMER and (_TUNER.search(module) or _TUNER.search(function)):
            return True
    return False


class Statement(NamedTuple):
    """What a `Timer` has in the place of a callable."""

    code: CodeType
    setup: Callable[[], object]
    variables: dict[str, Any]
    """Those that it reads."""


def site_of(callable_: Any, statement: Statement | None = None) -> Site:
    """For a bare call of a timer."""
    own = [frame for frame in _stack() if _is_projects(frame)]
    frames = _script(own) if own else []
    read = statement.variables if statement else referred_to(callable_)
    workload = Workload(lambda file: bool(frames) and _is_beside(file, frames[0]))
    workload.add_variables(read)
    workload.add_body(callable_)
    if statement:
        workload.add_numbers(statement.code, "the statement")
        workload.add_setup(statement.setup)
    site = Site("script", inputs=workload.inputs, sizes=workload.sizes)
    site = replace(site, test=surroundings.test, test_params=surroundings.test_params)
    if not frames:
        return site
    script = frames[0]
    scopes = [(frame, _variables(frame)) for frame in frames]
    called = _called(callable_, frames)
    hints = _hints(callable_, read, scopes)
    if surroundings.point is not None:
        # The plot's own values name it. Only a loop inside the plotted function adds to them.
        inner = next((place for place, frame in enumerate(frames) if frame.f_code is surroundings.plotted), len(frames))
        params = {**surroundings.point, **_params(scopes[inner:], script)}
        parts, hints = [surroundings.plot], {"called": repr(called), **hints}
    else:
        in_script = (one.f_code.co_name for one in frames[1 if site.test else 0 :] if _is_in(one, script))
        function = next((name for name in reversed(list(in_script)) if name.isidentifier()), "")
        parts, params = [function, called], _params(scopes, script)
    return replace(site, file=_relative(script.f_code.co_filename), parts=parts, params=params, hints=hints)


def _stack() -> list[FrameType]:
    """Outermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(kernelwatch.__path__[0] + os.sep):
            frames.insert(0, frame)
        frame = frame.f_back
    return frames


def _is_projects(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(_NOT_THE_PROJECTS) or _INSTALLED.search(file))


def _script(frames: list[FrameType]) -> list[FrameType]:
    """The frames from the script's own on. A runner may have imported the script."""
    tops = [place for place, frame in enumerate(frames) if frame.f_code.co_name == "<module>"]
    return frames[max(tops, default=0) :]


def _is_in(frame: FrameType, script: FrameType) -> bool:
    return frame.f_code.co_filename == script.f_code.co_filename


def _relative(file: str) -> str:
    tree, path = os.environ.get(TREE_VARIABLE, ""), os.path.abspath(file)
    if file.startswith("<"):
        return "script"
    return os.path.relpath(path, tree) if path.startswith(tree + os.sep) else os.path.basename(path)


def _variables(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    found = dict(snapshot)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        snapshot.clear()  # It would keep tensors alive that the script goes on to free.
    return found


def _arguments(frame: FrameType) -> list[str]:
    named, *starred = inspect.getargs(frame.f_code)
    return [name for name in (*named, *starred) if name and name.isidentifier() and name not in ("self", "cls")]


def _called(callable_: Any, frames: list[FrameType]) -> str:
    """By the script's own word for it, which the code under test cannot change."""
    script, last = frames[0], frames[-1]
    if name := _known_as(callable_, script):
        return name
    function = callable_.__func__ if type(callable_) is MethodType else callable_
    if type(function) is FunctionType and _is_beside(function.__code__.co_filename, script):
        name = function.__code__.co_name
        return syntax.called_by_lambda(function.__code__) if name == "<lambda>" else name
    return "" if _is_in(last, script) else last.f_code.co_name.strip("<>")


def _is_beside(file: str, script: FrameType) -> bool:
    return os.path.dirname(file) == os.path.dirname(script.f_code.co_filename)


def _known_as(function: Any, script: FrameType) -> str:
    """The name under which the script has imported a function, or reads it from a module."""
    function = getattr(function, "func", function) if type(function).__name__ == "partial" else function
    if not callable(function) or getattr(function, "__globals__", None) is script.f_globals:
        return ""
    scope = list(script.f_globals.items())
    for module in [value for _, value in scope if type(value) is ModuleType]:
        scope += [(name, vars(module).get(name)) for name in syntax.attributes_in(script.f_code.co_filename)]
    variables = syntax.loop_variables(script)
    return next((name for name, value in scope if value is function and name not in variables), "")


def _params(scopes: list[Scope], script: FrameType) -> dict[str, str]:
    """The variables of the loops around the call, and the constants that the script gives to its own functions."""
    params: dict[str, str] = {}
    for place, (frame, variables) in enumerate(scopes):
        if place and _is_in(frame, script):
            may_iterate = any(syntax.is_in_loop(inner) for inner, _ in scopes[place:])
            _add(params, _given(scopes[place - 1][0], frame, variables, script, may_iterate))
        looped = _leaves((name, variables[name]) for name in syntax.loop_variables(frame) if name in variables)
        _add(params, ((name, _word(value, script) or array(value)) for name, value in looped))
    return params


def _given(
    caller: FrameType, frame: FrameType, variables: dict[str, Any], script: FrameType, may_iterate: bool
) -> Iterator[tuple[str, str | None]]:
    keywords = variables.get(inspect.getargs(frame.f_code).varkw or "")
    values = {**(keywords if isinstance(keywords, dict) else {}), **variables}
    for name, is_constant in syntax.written_arguments(caller, frame.f_code).items():
        value = values.get(name)
        # A sequence may be the sizes that are still to come. A dtype or a function is as steady as a literal.
        is_sweep = may_iterate and isinstance(value, (list, tuple))
        is_steady = is_constant or not isinstance(value, (int, float, str, list, tuple, type(None)))
        if name in values and is_steady and not is_sweep and not _INCIDENTAL.fullmatch(name):
            yield name, _word(value, script)


def _word(value: Any, script: FrameType) -> str | None:
    is_own = type(value) is FunctionType and value.__globals__ is script.f_globals
    name = value.__name__ if is_own and value.__qualname__.isidentifier() else _known_as(value, script)
    return simple(value) or (repr(name) if name else None)


def _hints(callable_: Any, read: dict[str, Any], scopes: list[Scope]) -> dict[str, str]:
    given = [(name, values[name]) for frame, values in scopes[::-1] for name in _arguments(frame) if name in values]
    assigned = [
        (name, values[name])
        for frame, values in scopes[::-1]
        for name in (*syntax.loop_variables(frame), *syntax.assigned_in_loops(frame))
        if name in values
    ]
    hints: dict[str, str] = {}
    _add(hints, _described([("callable", callable_), *read.items()], floats=True))
    _add(hints, _described(given))
    _add(hints, ((f"argv[{place}]", simple(word)) for place, word in enumerate(sys.argv[1:], 1)))
    for frame, _ in scopes[::-1]:
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).partition("  #")[0]
        _add(hints, [("line", repr(" ".join(line.split())[:_LONGEST_LINE]))])
    _add(hints, _described(assigned))
    return hints


def _described(variables: Iterable[tuple[str, Any]], floats: bool = False) -> Iterator[tuple[str, str | None]]:
    # A list or a dict that the callable fills would read differently after another number of calls.
    steady = ((name, value) for name, value in variables if not (floats and isinstance(value, (list, dict))))
    for name, value in _leaves(steady):
        if not _INCIDENTAL.fullmatch(name) and (floats or not isinstance(value, float)):
            function = getattr(value, "func", value) if type(value).__name__ == "partial" else value
            title = getattr(function, "__name__", type(function).__name__) if callable(function) else None
            yield name, simple(value) or array(value) or (repr(title) if isinstance(title, str) else None)
            yield from ((key, text) for key, text in fields_of(value) if not _INCIDENTAL.fullmatch(key))


def _leaves(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    return (leaf for name, value in variables for leaf in leaves(name, value))


def _add(found: dict[str, str], values: Iterable[tuple[str, str | None]]) -> None:
    for name, text in values:
        while text and found.setdefault(name, text) != text:
            name += "'"
