"""Takes the place of the measuring methods of `torch.utils.benchmark.Timer`."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from kernelwatch.worker.live.session import is_benchmark, take_over
from kernelwatch.worker.live.sites import Statement, site_of
from kernelwatch.worker.live.timed import Site, Timed

_TEMPLATE = """
def calls():
    pass
    while True:
        yield
"""
_LONGEST_STATEMENT = 60
_VERSION = re.compile(r"\d+(\.\d+)+[\w.+-]*|\b(?=[a-f]*\d)[0-9a-f]{7,40}\b")


def patch(module: Any) -> None:
    for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
        setattr(module.Timer, name, _taken_over(getattr(module.Timer, name), module.common))


def _taken_over(original: Any, common: Any) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def measure(timer: Any, *arguments: Any, **options: Any) -> Any:
        if not is_benchmark():
            return original(timer, *arguments, **options)
        bound = signature.bind(timer, *arguments, **options)
        bound.apply_defaults()
        number, callback, task = bound.arguments.get("number"), bound.arguments.get("callback"), timer._task_spec
        if timer._language.name != "PYTHON":
            raise NotImplementedError("kernelwatch cannot take over a Timer of C++ code; print its times as rows")
        statement = _Statement(task.stmt, task.setup, timer._timer.inner.__globals__)
        timed = Timed(statement.call, block=statement.set_up)
        # A setup may make only enough for the calls that the script asked for.
        timed = replace(timed, most=number) if number and task.setup != "pass" else timed
        with common.set_torch_threads(task.num_threads):
            values = take_over(timed, lambda: _site(task, statement))
        if number:
            return common.Measurement(number, [number * statistics.median(values)], task)
        for value in values if callback else ():
            callback(1, value)  # type: ignore[misc]
        return common.Measurement(1, values, task)

    return measure


class _Statement:
    """As under timeit, the statement shares its local variables with the setup, which runs before each block."""

    def __init__(self, statement: str, setup: str, scope: dict[str, Any]) -> None:
        tree: Any = ast.parse(_TEMPLATE)
        body, timed = tree.body[0].body, ast.parse(statement)
        body[1].body += timed.body
        body[:0] = ast.parse(setup).body
        made: dict[str, Any] = {}
        exec(compile(tree, "<timeit-src>", "exec"), scope, made)
        self._start = made["calls"]
        names = (node.id for node in ast.walk(timed) if isinstance(node, ast.Name))
        variables = {name: scope[name] for name in names if name in scope}
        self.written = Statement(_compiled(statement), FunctionType(_compiled(setup), scope), variables)

    @contextmanager
    def set_up(self) -> Iterator[None]:
        self._calls = self._start()
        next(self._calls)
        try:
            yield
        finally:
            self._calls.close()

    def call(self) -> None:
        next(self._calls)


def _compiled(source: str) -> CodeType:
    """As the body of a function, where timeit puts it."""
    tree: Any = ast.parse("def body(): pass")
    tree.body[0].body += ast.parse(source).body
    return next(one for one in compile(tree, "<timeit-src>", "exec").co_consts if isinstance(one, CodeType))


def _site(task: Any, statement: _Statement) -> Site:
    site = site_of(None, statement.written)
    # A name must outlast the version or commit that `env` often holds. A loop's variable may hold it too.
    env = repr(str(task.env))
    lasting = {env: _VERSION.sub("*", env)}
    params, others = ({name: lasting.get(one, one) for name, one in own.items()} for own in (site.params, site.hints))
    given = {"sub_label": task.sub_label, "description": task.description}
    labels = {name: repr(str(value)) for name, value in given.items() if value}
    text = {"stmt": repr(" ".join(task.stmt.split())[:_LONGEST_STATEMENT])}
    # These name only what would otherwise share a name, as `env` may be a branch, and the threads the machine's.
    hints = {
        **({"env": lasting[env]} if task.env else {}),
        "threads": repr(task.num_threads),
        **text,
        **others,
        "setup": repr(" ".join(task.setup.split())[-_LONGEST_STATEMENT:]),
        **({"version": env} if task.env else {}),
    }
    parts = [str(task.label)] if task.label else site.parts
    if task.sub_label:  # By custom it holds the sizes.
        return replace(site, parts=parts, params=labels, hints={**params, **hints})
    is_named = task.label or task.description or any(site.parts)
    return replace(site, parts=parts, params={**params, **labels, **({} if is_named else text)}, hints=hints)
