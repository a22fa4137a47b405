"""Everything that kernelwatch takes from asv_runner. None of it is its public API, hence the pin."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

from asv_runner import discovery, run, server, setup_cache
from asv_runner._aux import update_sys_path
from asv_runner.benchmarks._base import Benchmark
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.benchmarks.time import TimeBenchmark, wall_timer
from asv_runner.benchmarks.timeraw import TimerawBenchmark, _SeparateProcessTimer

from kernelwatch.errors import one_line

__all__ = ["SkipNotImplemented", "TimeBenchmark", "TimerawBenchmark", "update_sys_path", "wall_timer"]


def benchmarks_in(module: ModuleType) -> list[Any]:
    """asv's discovery, which would import the whole suite, turned on one module."""
    stock = discovery.disc_modules
    discovery.disc_modules = lambda *_, **__: [module]
    try:
        return list(discovery.disc_benchmarks(""))
    finally:
        discovery.disc_modules = stock


def discover(suite: str, listing: str) -> None:
    """Write asv's list of benchmarks, with the direction that a class or a module declares for its functions."""
    collect = Benchmark._collect_dynamic_attrs

    def collect_with_direction(benchmark: Any, function: Any) -> None:
        collect(benchmark, function)
        benchmark.higher_is_better = declared_direction(benchmark)

    Benchmark._collect_dynamic_attrs = collect_with_direction
    discovery._discover([suite, listing])


def wrap_steps(wrap: Callable[[Any], Any]) -> None:
    """Those in which asv's script runs one benchmark, or one `setup_cache`."""
    run._run = server._run = wrap(run._run)
    setup_cache._setup_cache = wrap(setup_cache._setup_cache)


def declared_direction(benchmark: Any) -> bool | None:
    rises = attribute(benchmark, "higher_is_better")
    return None if rises is None else bool(rises)


def declared_cores(benchmark: Any) -> int:
    cores = attribute(benchmark, "kernelwatch_cores")
    if cores is not None and not (type(cores) is int and cores > 0):
        raise ValueError(f"kernelwatch_cores of {benchmark.name} must be a whole number of at least 1, not {cores!r}")
    return cores or 0


def has_setup(benchmark: Any) -> bool:
    return bool(benchmark._setups or benchmark._teardowns)


def set_up(benchmark: Any) -> str | None:
    """Run its `setup`, and return the reason to skip it, if there is one. asv would only print that."""
    reasons = []

    def watched(setup: Any) -> Any:
        def run(*values: Any) -> None:
            try:
                setup(*values)
            except NotImplementedError as error:
                reasons.append(f"its setup raised {one_line(error)}")
                raise

        return run

    setups = benchmark._setups
    benchmark._setups = list(map(watched, setups))
    try:
        is_skipped = benchmark.do_setup()
    finally:
        benchmark._setups = setups
    return next(iter(reasons), "its skip_params say so") if is_skipped else None


def attribute(benchmark: Any, name: str) -> Any:
    """From the function, its class or its module, as asv looks for its own."""
    found = (getattr(source, name, None) for source in benchmark._attr_sources)
    return next((value for value in found if value is not None), None)


def arguments(benchmark: Any) -> tuple[Any, ...]:
    return tuple(benchmark._build_params())


def sets_up_each_call(benchmark: Any) -> bool:
    return bool(benchmark._setups and benchmark._setup_isolates_timed_calls)


def run_timeraw(benchmark: Any, template: str) -> None:
    """Run a `timeraw_` benchmark's `{setup}` and `{stmt}` by another script, which must print a number."""
    timer: _SeparateProcessTimer = benchmark._get_timer(*arguments(benchmark))
    timer.subprocess_tmpl = template
    timer.timeit(1)


def time_calls(benchmark: Any, number: int) -> float:
    """The seconds that so many calls take, on the benchmark's own clock, after a `setup` that has just run."""
    benchmark._redo_setup_next = False
    return float(benchmark._get_timer(*arguments(benchmark)).timeit(number))
