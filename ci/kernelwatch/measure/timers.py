"""Three ways to take a sample, in seconds per call. docs/method/timing.md says when each is used.

Where calls are made from Python, the number of untimed ones is random. Were it fixed, a cost that comes in every n-th
call could fall on an untimed call each time.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol

import torch

from kernelwatch.measure.case import Function
from kernelwatch.measure.events import device_seconds
from kernelwatch.measure.graphs import capture, capture_stream
from kernelwatch.measure.rotation import Rotation
from kernelwatch.portable.cores import pinned_threads
from kernelwatch.suite import TimerKind

Average = Callable[[Sequence[float]], float]

_WALL_WARM_UP_SECONDS = 0.001
_WALL_SAMPLE_SECONDS = 0.004
# Neither a seed in the suite nor a fork may make two processes draw alike.
_random: random.Random = random.SystemRandom()


class Timer(Protocol):
    kind: ClassVar[TimerKind]
    calls: int
    """The calls behind one sample."""

    def sample(self) -> float: ...


class WallTimer:
    """An average of a few milliseconds of calls, each timed alone."""

    kind: ClassVar[TimerKind] = "wall"

    def __init__(self, function: Function, rotation: Rotation, average: Average) -> None:
        self._function, self._rotation, self._average = function, rotation, average
        self._intervals: list[float] = []
        self.calls = 0

    def sample(self) -> float:
        # Fix the number of calls first: a time limit tends to expire on a slow call, and lock onto its period.
        interval = statistics.median_low(self._intervals) if self._intervals else self._first_interval()
        warm_up, self.calls = (
            math.ceil(seconds / interval) for seconds in (_WALL_WARM_UP_SECONDS, _WALL_SAMPLE_SECONDS)
        )
        # Warm up, as another process may have had the cores. Unpinned threads tend to stay put.
        with pinned_threads():
            for _ in range(_random.randint(warm_up, 2 * warm_up)):
                self._time_call()
        start = time.perf_counter()
        times = [self._time_call() for _ in range(self.calls)]
        self._intervals.append((time.perf_counter() - start) / self.calls)
        return self._average(times)

    def _first_interval(self) -> float:
        """Seconds from one call to the next, with the restoring of inputs."""
        calls, start = 0, time.perf_counter()
        with pinned_threads():
            while not calls or time.perf_counter() < start + _WALL_WARM_UP_SECONDS:
                self._time_call()
                calls += 1
            return (time.perf_counter() - start) / calls

    def _time_call(self) -> float:
        arguments = self._rotation.sets[0]
        self._rotation.restore()
        start = time.perf_counter()
        self._function(*arguments)
        return time.perf_counter() - start


class EventTimer:
    """CUDA events around calls made from Python, so the host's gaps between launches count too."""

    kind: ClassVar[TimerKind] = "events"

    def __init__(self, function: Function, rotation: Rotation) -> None:
        self._function, self._rotation = function, rotation
        self.calls = rotation.calls

    def sample(self) -> float:
        run, sets = partial(self._rotation.run, self._function), len(self._rotation.sets)
        with pinned_threads():
            pass
        # Whole turns of the rotation, so that the first timed call finds its inputs as cold as the others do.
        turns = self.calls // sets
        for _ in range(_random.randint(turns // 4 + 1, turns // 4 + 2)):
            self._rotation.restore()
            run(calls=sets)
        return device_seconds(run, self._rotation.restore, untimed=0) / self.calls


class GraphTimer:
    """CUDA events around one replay of a graph of many calls: the device's time, with no Python in it.

    If the work varies between calls, several graphs cover whole cycles of it. All hold the same number of calls, so
    a replay's overhead per call stays the same.
    """

    kind: ClassVar[TimerKind] = "graph"

    def __init__(self, function: Function, rotation: Rotation, graphs: int) -> None:
        """The function has been called on the capture stream before."""
        self.calls = graphs * rotation.calls
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.results: list[Any] = []
        """Those of the last graph."""
        pool = torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.cuda.stream(capture_stream()):
            for index in range(graphs):
                self.results = []  # The next graph takes their memory.
                graph, self.results = capture(partial(rotation.run, function, move_outputs=index == 0), pool)
                self.graphs.append(graph)
            self._restore = capture(rotation.restore)[0].replay if rotation.mutates else rotation.restore
        torch.cuda.synchronize()

    def sample(self) -> float:
        return sum(device_seconds(graph.replay, self._restore) for graph in self.graphs) / self.calls
