"""Capturing CUDA graphs."""

import functools
from collections.abc import Callable
from typing import Any

import torch


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    """The default stream cannot be captured, and cuBLAS keeps a workspace for every other that it has seen."""
    return torch.cuda.Stream()


def capture(work: Callable[[], Any], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Any]:
    """The graph can be read afterwards, and is instantiated by its first replay."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    try:
        graph.capture_begin(pool)
        try:
            result = work()
        finally:
            graph.capture_end()
    except RuntimeError as error:
        raise RuntimeError("a CUDA graph cannot capture this callable; declare it with capture=False") from error
    return graph, result


def pool_segments(pool: Any) -> list[range]:
    """The addresses that the graphs of a memory pool allocate from."""
    return [
        range(segment["address"], segment["address"] + segment["total_size"])
        for segment in torch.cuda.memory_snapshot()
        if tuple(segment["segment_pool_id"]) == tuple(pool)
    ]
