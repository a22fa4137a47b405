"""The entry point that `torch.compile(backend="solder")` finds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from solder.frontend.capture import capture
from solder.options import parse_options
from solder.pipeline import compile_graph


def backend(
    graph: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    return capture(graph, inputs, partial(compile_graph, options=parse_options(mode, options)))
