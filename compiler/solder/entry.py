"""The entry point that `torch.compile(backend="solder")` finds."""

import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.fx import GraphModule

from solder.frontend.capture import Runner, capture
from solder.options import parse_options
from solder.runtime.graphs import TracedGraphs
from solder.target import device_target


def backend(
    graph: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    settings = parse_options(mode, options)
    # Autotuning allocates real tensors, whose memory must not wait.
    compiling = nullcontext if settings.tune else _without_garbage_collection

    # The passes are imported late, as a stored graph needs none of them.
    def rewrite(whole: GraphModule) -> None:
        from solder.pipeline import main_device, rewrite_graph

        rewrite_graph(whole, device_target(main_device(whole), settings.target), settings)

    def compile_graph(part: GraphModule, guarded: bool) -> Runner:
        from solder import pipeline

        with compiling():  # A backward pass may be compiled after `backend` has returned.
            return pipeline.compile_graph(part, guarded, settings)

    must_compile = settings.debug or _has_user_heuristics() or torch.compiler.config.force_disable_caches
    store = None if must_compile else TracedGraphs(settings)
    with compiling():
        return capture(graph, inputs, compile_graph, rewrite, settings.dropout == "kernel", store)


def _has_user_heuristics() -> bool:
    """Only scheduling shows what they answer. A registry that is not imported yet has none."""
    modules = (sys.modules.get(f"solder.{template}.registry") for template in ("matmul", "attention"))
    return any(module.REGISTRY.has_user_heuristics for module in modules if module)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Compiling makes many objects that stay alive, and each full collection visits all of the process's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
