"""A workload as plain data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]
Inputs = Callable[[str], tuple[Any, ...]]
"""Makes a function's arguments on the named device."""
Contender = Callable[[Function], Function]
"""Turns a case's function into the callable to time, as `torch.compile` does."""
Tolerance = float | Mapping[Any, float] | None
"""The norm-relative error allowed: in every result, or in those of some dtypes."""


@dataclass(frozen=True)
class Generated:
    """One launch, as a benchmark's `preview` foresees it. A name alone stands for a call to a library."""

    name: str
    source: str = ""
    """Triton if `compiled` is given, else C++."""
    compiled: Any = None
    """What `triton.compile` returned."""
    grid: tuple[int, ...] = ()


Preview = Callable[["Case", str | None, str], Iterable[Generated] | None]
"""From a case, a contender's name and an architecture to what a call would launch there; None if it cannot tell."""


class WrongResult(Exception):
    """A callable's outputs, or what it did to its inputs, differ from the reference's."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """What `benchmark` declares; its docstring describes the fields."""

    name: str
    function: Function
    inputs: Inputs
    reference: Function
    flops: Callable[..., int]
    bytes: Callable[..., int] | None
    contenders: Mapping[str, Contender]
    tolerance: Tolerance
    devices: tuple[str, ...]
    capture: bool
    preview: Preview | None = None
