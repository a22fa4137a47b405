"""Checks that the readers of other harnesses' JSON share."""

import math
from collections.abc import Hashable, Iterable
from typing import TypeVar

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.series import Series

T = TypeVar("T")


def typed(document: object, shape: type[T], title: str) -> T:
    """`title` completes "it is not ...". Numbers may be quoted."""
    try:
        return msgspec.convert(document, shape, strict=False)
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"it is not {title}: {error}") from error


def checked_times(times: Iterable[float], name: str) -> tuple[float, ...]:
    samples = tuple(times)
    for time in samples:
        if not (math.isfinite(time) and time >= 0):
            raise KernelwatchError(f"{name} has {time} for a time")
    return samples


class Owners:
    """Keeps two different benchmarks from being read as one series."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[Hashable, str]] = {}

    def claim(self, series: Series, identity: Hashable, title: str) -> None:
        other, other_title = self._owners.setdefault(series.name, (identity, title))
        if other == identity:
            return
        both = f"two benchmarks called {title}" if title == other_title else f"{other_title} and {title}"
        raise KernelwatchError(f"{both} would both be the series {series.name}; rename one of them")
