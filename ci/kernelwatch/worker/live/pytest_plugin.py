"""Tells which test is running, and takes the place of pytest-benchmark's timing. Named in `PYTEST_PLUGINS`."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

from kernelwatch.worker.live.session import take_over
from kernelwatch.worker.live.sites import site_of, surroundings
from kernelwatch.worker.live.syntax import lambda_text
from kernelwatch.worker.live.timed import Rounds, Site, Timed
from kernelwatch.worker.live.values import array, fields_of, simple

_functions: dict[str, str] = {}
"""Those among the running test's parameters, described."""


def pytest_configure() -> None:
    if module := sys.modules.get("pytest_benchmark.fixture"):
        fixture = module.BenchmarkFixture
        fixture._raw = _taken_over(fixture._raw, _time)
        fixture._raw_pedantic = _taken_over(fixture._raw_pedantic, _time_rounds)


def pytest_runtest_protocol(item: Any) -> None:
    surroundings.test = item.nodeid
    params = item.callspec.params if hasattr(item, "callspec") else {}
    surroundings.test_params = {name: _as_stored(value) for name, value in params.items()}
    _functions.clear()
    _functions.update({name: _told(value) for name, value in params.items() if type(value) is FunctionType})


def _told(function: FunctionType) -> str:
    """Lambdas, and closures of one function, all have one name."""
    fields = (f"{name}={text}" for name, text in fields_of(function))
    return repr(", ".join([lambda_text(function.__code__) or function.__name__, *fields]))


def _as_stored(value: object) -> object:
    """As in pytest-benchmark's JSON, so that a measured series continues an imported one."""
    try:
        return json.loads(json.dumps(value, default=lambda other: f"UNSERIALIZABLE[{_described(other)}]"))
    except (TypeError, ValueError):
        return f"UNSERIALIZABLE[{simple(value) or type(value).__name__}]"


def _described(value: object) -> str:
    """By its repr, unless that holds data or says nothing."""
    if type(value).__repr__ is object.__repr__ and (fields := fields_of(value)):
        return f"{type(value).__name__}({', '.join(f'{name}={text}' for name, text in fields)})"
    return array(value) or repr(value)


def _taken_over(original: Any, replacement: Any) -> Any:
    @functools.wraps(original)
    def run(fixture: Any, /, *arguments: Any, **options: Any) -> Any:
        return (original if fixture.disabled else replacement)(fixture, *arguments, **options)

    return run


def _time(fixture: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
    call = functools.partial(function, *arguments, **options)
    _store(fixture, take_over(Timed(call), lambda: _site(call if arguments or options else function)))
    return call()


def _time_rounds(
    fixture: Any, target: Any, args: Any, kwargs: Any, setup: Any, teardown: Any = None, **counts: Any
) -> Any:
    """`pedantic` makes exactly the calls that it was asked for, as the test may count on that."""
    rounds = Rounds(counts["warmup_rounds"], counts["rounds"], counts["iterations"])
    if not all(isinstance(one, int) for one in rounds) or rounds.warm_up < 0 or min(rounds[1:]) < 1:
        raise ValueError(f"pedantic needs whole, positive numbers of rounds and iterations, not {counts}")
    if setup and rounds.calls > 1:
        raise ValueError("pedantic cannot have both a setup and several iterations")
    given, result = (args, kwargs or {}), None

    @contextmanager
    def block() -> Iterator[None]:
        nonlocal given
        if setup and (made := setup()):
            if args or kwargs:
                raise TypeError("pedantic cannot have args or kwargs when its setup returns them")
            given = made
        yield
        if teardown:
            teardown(*given[0], **given[1])

    def call() -> None:
        nonlocal result
        result = target(*given[0], **given[1])

    described = functools.partial(target, *args, **given[1]) if args or kwargs else target
    _store(fixture, take_over(Timed(call, block=block, rounds=rounds), lambda: _site(described)))
    if rounds.calls > 1:  # pytest-benchmark makes one more call, for the result.
        with block():
            call()
    return result


def _site(function: Any) -> Site:
    """A test has one benchmark, so the test and its parameters are all of the name."""
    return replace(site_of(function), parts=[], params={}, hints=dict(_functions))


def _store(fixture: Any, values: list[float]) -> None:
    stats = fixture._make_stats(1)
    for value in values:
        stats.update(value)
