"""Chooses the layouts of the tensors inside a graph."""

from torch.fx import GraphModule


def choose_layouts(graph: GraphModule) -> None:
    """Every tensor keeps the layout that eager gives it."""
