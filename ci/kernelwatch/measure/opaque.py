"""Times a callable of which nothing is known: not its inputs, its state, or whether a graph can capture it.

docs/method/timing.md gives the reasons.
"""

import random
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from kernelwatch.fingerprint import share_kernels
from kernelwatch.measure.events import device_seconds
from kernelwatch.measure.fingerprint.profiled import profiled_fingerprint
from kernelwatch.measure.fingerprint.roles import ALLOCATOR_ALIGNMENT
from kernelwatch.measure.graphs import capture_stream
from kernelwatch.suite import TimerKind

Call = Callable[[], object]
Block = Callable[[], AbstractContextManager[object]]
InBlock = Callable[[Callable[[Call], Any]], Any]
"""Has its argument make one call, inside the script's own setup."""

_CYCLES_PER_SECOND = 2e9
"""About the fastest that a GPU runs. On a slower one a wait is only longer."""
_LONGEST_LAUNCH = 2e-3
"""Host time beyond this is taken to be part of the work."""
_LONGEST_HOLD = 6e-3
_PROBES, _LONGEST_PROBE = 3, 0.25
_CACHES_TO_FLUSH = 4
_FLUSH_SECONDS = 1e-4
_COLD_SECONDS, _MOST_COLD_CALLS = 2e-3, 8
_LOOP_SECONDS, _MOST_CALLS = 2e-3, 200
_WARMING_CALLS, _WAKING_SECONDS = 5, 2e-4
_CLEARLY_LONGER = 4
_MOST_CALLS_WITH_RETAKES = 2 * _MOST_COLD_CALLS
_PADDING = 4 << 20

_padding: list[torch.Tensor] = []
# The script's seed must not make two processes draw alike.
_random = random.SystemRandom()


class Probe(NamedTuple):
    host: float
    """The seconds that Python takes to launch a call."""
    device: float
    """The seconds from its first launch to the end of its last."""
    waits: bool
    """Whether it waits for the GPU."""


class DeviceTimer(Protocol):
    def calls_to_fill(self, probe: Probe) -> int: ...

    def sample(self, number: int, untimed: int) -> float: ...


def probe(in_block: InBlock) -> Probe:
    hold = 2 * _LONGEST_LAUNCH

    def once(call: Call) -> Probe:
        nonlocal hold
        start, end = _events()
        torch.cuda.synchronize()
        _hold_gpu(hold)
        start.record()
        before = time.perf_counter()
        call()
        host, waits = time.perf_counter() - before, start.query()
        end.record()
        torch.cuda.synchronize()
        # A slow launch falls behind a longer hold. A call that synchronises never does.
        hold = min(max(hold, 2 * host), _LONGEST_PROBE)
        return Probe(host, max(_seconds(start, end), 1e-7), waits)

    hosts, devices, waits = zip(*(in_block(once) for _ in range(_PROBES)), strict=True)
    return Probe(min(hosts), statistics.median(devices), all(waits))


def fingerprint(in_block: InBlock) -> tuple[dict[str, Any] | None, bool]:
    """As it is sent, and whether the call may launch anything."""
    if torch._C._autograd._profiler_enabled():  # The script's own.
        return None, True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The profiler's own, which a project's tests may take for errors.
        found = in_block(profiled_fingerprint)
    return (share_kernels(found), True) if found else (None, False)


def choose_timer(method: str, probe: Probe) -> TimerKind:
    if method == "loop" or probe.waits:
        return "events"
    if method == "graph":
        return "graph"
    return "queued" if probe.host < _LONGEST_LAUNCH else "events"


def host_may_hide(probe: Probe, most_calls: int) -> bool:
    """Whether a loop's host time may hide the GPU's, which can be timed apart. One setup is good for `most_calls`."""
    can_queue = choose_timer("cold", probe) == "queued" and most_calls >= _MOST_CALLS_WITH_RETAKES
    return can_queue and probe.device < _CLEARLY_LONGER * probe.host


def device_timer(
    kind: TimerKind, is_cold: bool, call: Call, before_call: Call, block: Block, host: float
) -> DeviceTimer:
    if kind == "graph":
        return _GraphTimer(call, before_call)
    if kind == "queued":
        return _ColdTimer(call, before_call, block, hold=2 * host + 2 * _FLUSH_SECONDS)
    return _ColdTimer(call, before_call, block, hold=0) if is_cold else _LoopTimer(call, before_call, block)


def shift_placement() -> None:
    """So that each process has the script's next tensors at addresses of its own."""
    # The allocator has a pool for small blocks and one for large. The sum is fixed, as a script may size itself by it.
    small = ALLOCATOR_ALIGNMENT * _random.randrange(1, _PADDING // 4 // ALLOCATOR_ALIGNMENT)
    _padding.clear()
    _padding.extend(torch.empty(size, dtype=torch.uint8, device="cuda") for size in (small, _PADDING - small))


def most_bytes_held() -> int:
    return int(torch.cuda.max_memory_reserved())


class _ColdTimer:
    """CUDA events around single calls, each after the L2 cache was overwritten.

    With a `hold`, the GPU spins that long before each call, so that Python has queued all of it when it starts.
    """

    def __init__(self, call: Call, before_call: Call, block: Block, hold: float) -> None:
        self._call, self._before_call, self._block, self._hold = call, before_call, block, hold
        size = _CACHES_TO_FLUSH * torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._flush = torch.empty(size // 4, dtype=torch.int32, device="cuda")

    def calls_to_fill(self, probe: Probe) -> int:
        return max(1, min(int(_COLD_SECONDS / (self._hold + _FLUSH_SECONDS + probe.device)), _MOST_COLD_CALLS))

    def sample(self, number: int, untimed: int) -> float:
        timed: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        with self._block():
            # These take the device back from any other process.
            for _ in range(untimed):
                self._before_call()
                self._call()
            while not timed:
                timed = [events for _ in range(number) if (events := self._queue_call())]
            torch.cuda.synchronize()
        return statistics.fmean(_seconds(*events) for events in timed)

    def _queue_call(self) -> tuple[torch.cuda.Event, torch.cuda.Event] | None:
        """None if the GPU had to wait for the host, which a longer hold may prevent."""
        start, end = _events()
        # What the flush leaves in the cache sways a small kernel, so it ends somewhere else each time.
        flush = self._flush[: len(self._flush) - _random.randrange(len(self._flush) // _CACHES_TO_FLUSH)]
        self._before_call()
        if self._hold:
            _hold_gpu(self._hold)
        flush.zero_()
        start.record()
        self._call()
        end.record()
        # A call that outlasts the longest hold has waited for the GPU, and that is part of its cost.
        if 0 < self._hold < _LONGEST_HOLD and start.query():
            self._hold = min(3 * self._hold, _LONGEST_HOLD)
            return None
        return start, end


@dataclass
class _LoopTimer:
    """CUDA events around calls made one after another, so the slower of the host and the GPU sets the time."""

    _call: Call
    _before_call: Call
    _block: Block

    def calls_to_fill(self, probe: Probe) -> int:
        return _calls_to_fill(probe.device if probe.waits else max(probe.host, probe.device))

    def sample(self, number: int, untimed: int) -> float:
        (start, end), idle = _events(), torch.cuda.Event(enable_timing=True)
        # These take the device back from any other process, and warm the host's caches.
        for count in [min(number, _WARMING_CALLS), 1][:untimed]:
            with self._block():
                self._repeat(count)
        with self._block():
            start.record()
            self._repeat(number)
            end.record()
            torch.cuda.synchronize()
            idle.record()
            idle.synchronize()
        # Only the later event covers other streams, but it also holds the host's slow and uneven waking.
        return max(_seconds(start, end), _seconds(start, idle) - _WAKING_SECONDS) / number

    def _repeat(self, count: int) -> None:
        for _ in range(count):
            self._before_call()
            self._call()


class _GraphTimer:
    """For a script that asks for a CUDA graph, and so vouches that one can capture the call."""

    def __init__(self, call: Call, before_call: Call) -> None:
        self._call, self._before_call = call, before_call
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def calls_to_fill(self, probe: Probe) -> int:
        return _calls_to_fill(2 * probe.device)

    def sample(self, number: int, untimed: int) -> float:
        if number not in self._graphs:
            self._graphs[number] = self._capture(number)
        return device_seconds(self._graphs[number].replay, lambda: None) / number

    def _capture(self, number: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(capture_stream()):
            self._before_call()
            self._call()  # Libraries set up a workspace on their first call in a stream.
            torch.cuda.synchronize()
            graph.capture_begin()
            try:
                for _ in range(number):
                    self._before_call()
                    self._call()
            finally:
                graph.capture_end()
        return graph


def _calls_to_fill(seconds: float) -> int:
    return max(1, min(round(_LOOP_SECONDS / seconds), _MOST_CALLS))


def _hold_gpu(seconds: float) -> None:
    torch.cuda._sleep(int(seconds * _CYCLES_PER_SECOND))


def _events() -> tuple[torch.cuda.Event, torch.cuda.Event]:
    return torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)


def _seconds(start: torch.cuda.Event, end: torch.cuda.Event) -> float:
    return float(start.elapsed_time(end)) * 1e-3
