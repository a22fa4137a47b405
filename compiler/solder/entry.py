"""The entry point that `torch.compile(backend="solder")` finds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from solder.frontend.capture import capture
from solder.options import parse_options
from solder.pipeline import compile_graph, main_device, rewrite_graph
from solder.target import device_target


def backend(
    graph: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    settings = parse_options(mode, options)

    def rewrite(whole: GraphModule) -> None:
        rewrite_graph(whole, device_target(main_device(whole), settings.target), settings)

    return capture(graph, inputs, partial(compile_graph, options=settings), rewrite, settings.dropout == "kernel")
