"""What the driver process answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int
    gpus: int
    """As Ray counts them."""


@dataclass(frozen=True)
class Failure:
    message: str
    trace: str = ""
    is_lost: bool = False
    """Whether Ray gave up on the task, rather than the task having raised."""
