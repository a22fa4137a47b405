"""One callable of a script, timed on request. Each public method is a request.

The callable may keep state. So how often it is called depends only on the requests, which both sides get alike.
"""

from __future__ import annotations

import gc
import math
import platform
import random
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Callable

from kernelwatch.portable.cores import pinned_threads
from kernelwatch.suite import Profile, Sampling, TimerKind
from kernelwatch.worker.live.timed import Measured, Timed

if TYPE_CHECKING:
    from kernelwatch.measure.opaque import DeviceTimer, Probe

_SAMPLE_SECONDS = 0.004
_SAMPLES_FOR_SCRIPT = 5
_SECONDS_FOR_SCRIPT = 0.1
_MOST_SAMPLES = 20
"""Among which the rounds that a script has fixed are shared out."""


class LiveBenchmark:
    def __init__(self, timed: Timed) -> None:
        self._timed = timed
        self._device: DeviceTimer | None = None
        self._has_run = False
        self._rounds_left = timed.rounds.count if timed.rounds else 0
        # The number of untimed calls varies, or a cost that comes in every n-th call could always fall on one.
        self._random = random.Random(0)
        self.values: list[float] = []

    def survey(self) -> Measured:
        """Find out how it is best timed, and measure it for the script."""
        self._warm_up()
        if self._timed.rounds:
            return self._survey_rounds()
        if not _uses_gpu():
            number, seconds = self._fill_sample()
            self._measure_for_script(number, seconds)
            return Measured(Sampling("wall", number=number, turn=number * seconds), self.values, versions=_versions())

        from kernelwatch.measure import opaque

        probe = opaque.probe(self._in_block)
        fingerprint, launches = opaque.fingerprint(self._in_block)
        # Without a launch, only the host does any work.
        kind = opaque.choose_timer(self._timed.method, probe) if launches else "events"
        has_gpu_part = launches and self._timed.method == "loop" and opaque.host_may_hide(probe, self._timed.most)
        on_gpu = self._sampling("queued", probe) if has_gpu_part else None
        sampling = self._sampling(kind, probe)
        self._measure_for_script(sampling.number, probe.device)
        return Measured(sampling, self.values, probe.host, opaque.most_bytes_held(), fingerprint, _versions(), on_gpu)

    def prepare(self, kind: TimerKind, host: float) -> None:
        self._warm_up()
        if kind != "wall" and not self._timed.rounds:
            self._use(kind, host)
        _synchronize()

    def sample(self, number: int) -> float:
        timed = self._timed
        with _no_collections():
            if timed.rounds:
                return statistics.fmean(self._round() for _ in range(number))
            untimed = self._random.randint(1, 2)
            if self._device:
                return self._device.sample(number, untimed)
            with pinned_threads():
                for _ in range(untimed if number > 1 else 0):
                    self._in_block()
            return self._wall_seconds(number)

    def profile(self, calls: int) -> Profile:
        from kernelwatch.worker.profile import profile_calls

        rounds = self._timed.rounds
        calls = min(calls, rounds.count) if rounds else calls
        return profile_calls(self._timed.call, calls, around=self._one_call)

    def count(self, label: str, as_graph: bool) -> None:
        from kernelwatch.measure.counted import count_call

        with self._timed.block():
            count_call(self._timed.before_call, self._timed.call, label, as_graph)

    def resume(self, values: list[float]) -> None:
        """`values` are from the script's first run, so that every run takes the same course."""
        self._warm_up()
        own = [self._round() for _ in range(self._rounds_left)]
        self.values = values or self.values or own or [self._wall_seconds(1)]
        self._device = None
        if _uses_gpu():
            _synchronize()
            shift_placement()

    def _warm_up(self) -> None:
        if not self._has_run:
            self._has_run, rounds = True, self._timed.rounds
            for _ in range(rounds.warm_up if rounds else 1):
                self._wall_seconds(rounds.calls if rounds else 1)

    def _survey_rounds(self) -> Measured:
        assert self._timed.rounds is not None
        count, calls = self._timed.rounds.count, self._timed.rounds.calls
        self.values = [self._round() for _ in range(max(count - 1, 1))]
        fingerprint, held = None, 0
        if _uses_gpu():
            from kernelwatch.measure import opaque

            held = opaque.most_bytes_held()
            if self._rounds_left:
                self._rounds_left -= 1
                fingerprint, _ = opaque.fingerprint(lambda around: self._in_block(around, calls))
        number = math.ceil(count / _MOST_SAMPLES)
        turn = statistics.median(self.values) * calls * number
        sampling = Sampling("wall", number=number, turn=turn, rounds=count // number)
        return Measured(sampling, self.values, 0, held, fingerprint, _versions())

    def _round(self) -> float:
        assert self._timed.rounds is not None
        self._rounds_left -= 1
        with pinned_threads():
            pass  # This moves it to the core that the other side starts from.
        return self._wall_seconds(self._timed.rounds.calls)

    def _sampling(self, kind: TimerKind, probe: Probe) -> Sampling:
        """Leaves this timer in use."""
        self._use(kind, probe.host)
        assert self._device is not None
        number = min(self._device.calls_to_fill(probe), self._timed.most)
        return Sampling(kind, number=number, turn=number * probe.device)

    def _use(self, kind: TimerKind, host: float) -> None:
        from kernelwatch.measure.opaque import device_timer

        timed = self._timed
        self._device = device_timer(kind, timed.method == "cold", timed.call, timed.before_call, timed.block, host)

    def _fill_sample(self) -> tuple[int, float]:
        """How many calls fill a sample on the host, and the seconds that each takes."""
        number = 1
        while True:
            seconds = self._wall_seconds(number)
            if number * seconds >= _SAMPLE_SECONDS / 2 or number >= self._timed.most:
                return number, seconds
            growth = min(10, _SAMPLE_SECONDS / (number * seconds))
            number = min(math.ceil(number * growth), self._timed.most)

    def _measure_for_script(self, number: int, seconds: float) -> None:
        affordable = int(_SECONDS_FOR_SCRIPT / (number * seconds))
        self.values = [self.sample(number) for _ in range(max(1, min(affordable, _SAMPLES_FOR_SCRIPT)))]

    def _wall_seconds(self, number: int) -> float:
        call = self._timed.call
        with self._timed.block():
            self._timed.before_call()
            _synchronize()
            start = time.perf_counter()
            for _ in range(number):
                call()
            _synchronize()
            return max(time.perf_counter() - start, 1e-9) / number

    def _in_block(self, around: Callable[[Callable[[], object]], Any] = lambda call: call(), calls: int = 1) -> Any:
        """Has `around` make one call, with the script's setup outside it."""
        with self._one_call():
            answer = around(self._timed.call)
            for _ in range(calls - 1):
                self._timed.call()
        return answer

    @contextmanager
    def _one_call(self) -> Iterator[None]:
        with self._timed.block():
            self._timed.before_call()
            yield


def shift_placement() -> None:
    from kernelwatch.measure.opaque import shift_placement

    shift_placement()


def _uses_gpu() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and bool(cuda.is_initialized())


def _synchronize() -> None:
    if _uses_gpu():
        sys.modules["torch.cuda"].synchronize()


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in ("torch", "triton")}
    return {"python": platform.python_version(), **{name: str(version) for name, version in loaded.items() if version}}


@contextmanager
def _no_collections() -> Iterator[None]:
    """As under timeit. When a collection comes depends on all that the process did before."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
