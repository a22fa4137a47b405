"""Times candidates on a GPU."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

_ROUNDS = 7
_CALLS_IN_A_GRAPH = 8


def benchmark(candidates: Sequence[Sequence[Callable[[], object]]]) -> list[float]:
    """Seconds per call of each candidate, given as one call for each input set. Rounds are interleaved, for drift."""
    graphs = []
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for calls in candidates:
            calls[0]()  # Libraries allocate their workspaces on first use, which a capture forbids.
            graphs.append(_capture(calls, pool))
        rounds = [[_replay(graph) for graph in graphs] for _ in range(_ROUNDS)]
    return [statistics.median(times) / _CALLS_IN_A_GRAPH for times in zip(*rounds, strict=True)]


def _capture(calls: Sequence[Callable[[], object]], pool: Any) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        for number in range(_CALLS_IN_A_GRAPH):
            calls[number % len(calls)]()
    finally:
        graph.capture_end()
    return graph


def _replay(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()  # Keeps the GPU busy, so that the launch of the timed replay is not counted.
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e-3
