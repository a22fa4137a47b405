"""Captures many calls one by one, to learn whether all give the GPU the same work, or how soon the work repeats."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch

from kernelwatch.measure.case import Function
from kernelwatch.measure.fingerprint.driver import Driver, DriverError, Node
from kernelwatch.measure.fingerprint.roles import ALLOCATOR_ALIGNMENT
from kernelwatch.measure.graphs import capture, capture_stream, pool_segments
from kernelwatch.measure.rotation import Rotation

_MOST_CALLS, _FEWEST_CALLS = 128, 16
_MOST_NODES = 4096
"""Reading a node takes time in every process, so fewer calls of a large program are surveyed."""
# The first calls grow the pool. After them each call finds the allocator as the one before did.
_SETTLING_CALLS = 8


@dataclass(frozen=True)
class Survey:
    first: Sequence[Node] = ()
    """The first call, which allocated from an empty pool."""
    scratch: Sequence[range] = ()
    period: int = 0
    """After how many calls their work repeats; 0 if it was not seen to."""
    alike: bool = False
    """Whether the calls are equal to the byte, with every address."""
    error: str = ""
    """Why the calls could not be read."""

    def graphs_to_time(self, calls: int) -> int:
        """How many graphs of so many calls hold each kind of call in its true share."""
        if self.period:
            return math.lcm(self.period, calls) // calls
        return math.ceil(_MOST_CALLS / calls)


def survey_calls(function: Function, rotation: Rotation, is_regular: bool = False) -> Survey:
    """`is_regular` says that another process has found a period of 1. The survey then serves for no fingerprint."""
    torch.cuda.synchronize()
    with torch.cuda.stream(capture_stream()):
        # Libraries set up a workspace on their first call in a stream, which cannot be captured.
        function(*rotation.sets[0])
        survey = Survey(period=1, error="its calls were not read") if is_regular else _survey(function, rotation)
    torch.cuda.synchronize()
    # Or the survey's pool would stay reserved beside the timer's.
    torch.cuda.empty_cache()
    return survey


def _survey(function: Function, rotation: Rotation) -> Survey:
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        return Survey(error=f"torch's {backend} allocator does not tell where a call's buffers lie")
    pool = torch.cuda.graph_pool_handle()
    graphs: list[torch.cuda.CUDAGraph] = []

    def capture_calls(count: int) -> list[list[Node]]:
        # Each result is dropped at once, so all the graphs together need the memory of one call.
        new = [capture(lambda: function(*rotation.sets[0]), pool)[0] for _ in range(count)]
        graphs.extend(new)
        return [driver.nodes(graph.raw_cuda_graph()) for graph in new]

    try:
        driver = Driver()
        calls = capture_calls(_FEWEST_CALLS)
        affordable = _MOST_NODES // max(1, min(map(len, calls)))
        calls += capture_calls(min(_MOST_CALLS, affordable) - len(calls))
        scratch = pool_segments(pool)
        work = work_of(calls, scratch)
        if len(set(work)) == 1:
            settled = calls[_SETTLING_CALLS:]
            survey = Survey(calls[0], scratch, 1, all(call == settled[0] for call in settled))
        else:
            later = capture_calls(2 * len(calls))
            survey = Survey(calls[0], scratch, shortest_period(work_of(later, pool_segments(pool))))
    except DriverError as error:
        survey = Survey(error=str(error))
    if not survey.alike:
        # Such a call may keep a tensor for later ones, and nothing has computed it yet.
        for graph in graphs:
            rotation.restore(sets=1)
            graph.replay()
        torch.cuda.synchronize()
    return survey


def work_of(calls: Sequence[Sequence[Node]], scratch: Sequence[range]) -> list[Hashable]:
    """Each call without what can differ by chance: where its buffers lie, and the padding of a library's structures."""

    @cache
    def blurred(argument: bytes) -> Hashable:
        value = int.from_bytes(argument, "little")
        return value % ALLOCATOR_ALIGNMENT if any(value in span for span in scratch) else argument

    def work(node: Node) -> Hashable:
        # A C++ kernel's structures may be as small as a word.
        arguments = () if node.name.startswith("_Z") else node.arguments
        words = tuple(blurred(argument) for argument in arguments if len(argument) in (4, 8))
        return replace(node, arguments=(), window=b""), words

    return [tuple(map(work, call)) for call in calls]


def shortest_period(calls: Sequence[Hashable]) -> int:
    """After how many calls the sequence repeats. 0 unless it is seen to do so at least once in full."""
    return next((period for period in range(1, len(calls) // 2 + 1) if calls[period:] == calls[:-period]), 0)
