"""A plain asv benchmark, taken one sample at a time.

Each sample has its own `setup` and `teardown`, so the two sides never hold a port or a file at once.
"""

from __future__ import annotations

import math
import os
import pickle
import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from kernelwatch.portable.cores import pinned_threads
from kernelwatch.portable.origin import prove_children, prove_origin
from kernelwatch.suite import BadValue, Benchmark, Footprint, NoValue, Profile, Sampling, Skipped
from kernelwatch.worker import runner_internals as asv
from kernelwatch.worker.footprint import host_bytes, open_files, started_cuda
from kernelwatch.worker.profile import profile_calls, profile_timeraw
from kernelwatch.worker.tuning import share_tuning

if TYPE_CHECKING:
    from kernelwatch.fingerprint import Fingerprint

# Suites rely on asv's name for it.
_CACHE = Path("cache.pickle")
_WARM_UP_SECONDS = 0.1
_MOST_CALLS = 10**7
_ROUNDS_ON_GPU, _MANY_CALLS = 10, 20
"""As for a kernel that is timed with events, if its samples hold enough calls to meet a spike."""
_NOT_FILES = ("/dev/", "/proc/", "/sys/", "/memfd:")


class AsvBenchmark(Benchmark):
    """What plain and kernel benchmarks share: both wrap a benchmark object of asv's."""

    def __init__(self, benchmark: Any) -> None:
        self._benchmark = benchmark

    def fill_cache(self) -> None:
        try:
            _CACHE.write_bytes(pickle.dumps(self._benchmark.do_setup_cache()))
        except NotImplementedError as error:
            raise Skipped(f"its setup_cache raised {error!r}") from error
        prove_origin()


class PlainBenchmark(AsvBenchmark):
    _held: ExitStack | None = None
    """The `setup` for its next sample, if that has run already."""

    def prepare(self) -> Sampling:
        benchmark = self._benchmark
        benchmark.set_cache(pickle.loads(_CACHE.read_bytes()) if benchmark.setup_cache_key else None)
        self._repeatable, self._files = _is_repeatable(benchmark), open_files()
        is_cold = isinstance(benchmark, asv.TimeBenchmark) and not self._repeatable
        if not is_cold:  # Tuning is part of a cold time.
            share_tuning()
        if not self._repeatable:
            if holds_setup(benchmark):
                self._held = ExitStack()
                self._held.enter_context(self._set_up_anew())
            return Sampling("once")
        sampling = self._warm_up()
        prove_origin()
        return sampling

    def sample(self, number: int) -> float:
        # Not those that are measured beside others, which would all start on one core.
        if not 0 < 2 * cores_of(self._benchmark) <= len(os.sched_getaffinity(0)):
            with pinned_threads():
                pass
        if self._repeatable:
            seconds = self._time(number)
            prove_children()
            return seconds
        with self._set_up():
            value = _number(self._benchmark.do_run())
        prove_origin()
        return value

    def fingerprint(self) -> Fingerprint | None:
        if not started_cuda():
            return None
        from kernelwatch.measure.fingerprint.profiled import profiled_fingerprint

        with self._set_up():
            return profiled_fingerprint(lambda: self._benchmark.func(*asv.arguments(self._benchmark)))

    def tear_down(self) -> None:
        if self._held:
            self._held.close()

    def footprint(self) -> Footprint | None:
        cuda = started_cuda()
        if not (cuda and self._repeatable):
            return None
        before = open_files()
        with self._set_up():
            asv.time_calls(self._benchmark, 1)
            now = open_files()
        # Its first `setup` may have opened a file for good. CUDA does so only with pipes, sockets and devices.
        lasting = (name for name in now - self._files if name.startswith("/") and not name.startswith(_NOT_FILES))
        holds_files = bool(now - before) or any(lasting)
        return Footprint(int(cuda.max_memory_reserved()), host_bytes(), holds_files)

    def profile(self, calls: int) -> Profile:
        benchmark = self._benchmark
        if isinstance(benchmark, asv.TimerawBenchmark):
            with self._set_up():
                return profile_timeraw(benchmark)
        timer = getattr(benchmark, "timer", asv.wall_timer)
        clock = None if timer is asv.wall_timer else timer
        call = partial(benchmark.func, *asv.arguments(benchmark))
        if asv.sets_up_each_call(benchmark) or not self._repeatable:
            return profile_calls(call, calls, clock, around=self._set_up)
        with self._set_up():
            return profile_calls(call, calls, clock)

    def _warm_up(self) -> Sampling:
        """Find the `number` of calls that fill a sample, and the seconds that such a `turn` takes."""
        self._time(1)  # The first call may compile or import, and says nothing of the others.
        benchmark, number, started = self._benchmark, self._benchmark.number or 1, monotonic()
        while True:
            before = monotonic()
            # A custom clock may run faster than the wall's.
            turn = max(self._time(number) * number, monotonic() - before)
            # Read each time, as `setup` may set them.
            warm_up = _WARM_UP_SECONDS if benchmark.warmup_time < 0 else benchmark.warmup_time
            if benchmark.number and number != benchmark.number:
                number = benchmark.number
            elif not benchmark.number and turn < benchmark.sample_time / 2 and number < _MOST_CALLS:
                number = math.ceil(number * min(10, benchmark.sample_time / max(turn, 1e-9)))
            elif monotonic() - started >= warm_up:
                has_many_calls = started_cuda() and number >= _MANY_CALLS
                return Sampling("wall", number=number, turn=turn, rounds=_ROUNDS_ON_GPU if has_many_calls else None)

    def _time(self, number: int) -> float:
        if asv.sets_up_each_call(self._benchmark):
            return statistics.fmean([self._time_together(1) for _ in range(number)])
        return self._time_together(number)

    def _time_together(self, number: int) -> float:
        with self._set_up():
            return asv.time_calls(self._benchmark, number) / number

    def _set_up(self) -> AbstractContextManager[object]:
        held, self._held = self._held, None
        return held or self._set_up_anew()

    @contextmanager
    def _set_up_anew(self) -> Iterator[None]:
        reason = asv.set_up(self._benchmark)
        try:
            if reason:
                raise Skipped(reason)
            yield
            # Launches that the benchmark did not wait for would run on into the other side's sample.
            if cuda := started_cuda():
                cuda.synchronize()
        except asv.SkipNotImplemented as error:
            raise Skipped(str(error) or "it raised SkipNotImplemented") from error
        finally:
            self._benchmark.do_teardown()


def cores_of(benchmark: Any) -> int:
    """As it declares them. One that is sampled many times takes turns in any case."""
    return 0 if _is_repeatable(benchmark) else asv.declared_cores(benchmark)


def holds_setup(benchmark: Any) -> bool:
    """So that many can be set up at once. Not in a cache's folder, which is put back for each that is prepared."""
    return bool(cores_of(benchmark)) and asv.has_setup(benchmark) and not benchmark.setup_cache_key


def _is_repeatable(benchmark: Any) -> bool:
    return isinstance(benchmark, asv.TimeBenchmark) and not _wants_first_call(benchmark)


def _wants_first_call(benchmark: Any) -> bool:
    """One sample and no warm-up is how a suite asks for the cold time, of a compilation for example."""
    most_samples = benchmark.repeat[1] if isinstance(benchmark.repeat, (tuple, list)) else benchmark.repeat
    return bool(most_samples == 1 and benchmark.warmup_time == 0)


def _number(result: Any) -> float:
    if isinstance(result, dict) and result.get("samples"):
        result = statistics.median(result["samples"])
    if not hasattr(result, "__float__") or math.isinf(result):
        raise BadValue(f"the benchmark returned {result!r:.60}, not a finite number")
    if math.isnan(result):
        raise NoValue("it returned NaN")
    return float(result)
