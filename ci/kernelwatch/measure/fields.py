"""Takes two results apart, side by side, into the values that must match."""

import dataclasses
from collections.abc import Iterator
from enum import Enum
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure.case import WrongResult
from kernelwatch.measure.tensors import CONTAINERS, attributes, is_numpy, items, named_tensors

Field = tuple[str, Any, Any]
"""A name, the function's value and the reference's."""

_PLAIN = (Number, str, bytes, type(None), Enum, set, frozenset, torch.dtype, torch.device)


def paired_fields(name: str, got: Any, want: Any) -> Iterator[Field]:
    """An object's arrays, and those of its plain values that are public. Others, such as its functions, may differ."""
    waiting, seen = [(name, got, want, True)], set()
    while waiting:
        name, got, want, is_public = waiting.pop()
        if isinstance(want, Tensor) or is_numpy(want) or (is_public and isinstance(want, _PLAIN)):
            yield name, got, want
        elif (id(got), id(want)) not in seen and _has_parts(want, is_public):
            seen.add((id(got), id(want)))
            waiting += reversed(_parts(name, got, want, is_public))


def _has_parts(value: Any, is_public: bool) -> bool:
    is_structure = dataclasses.is_dataclass(value) or (is_public and isinstance(value, CONTAINERS))
    return is_structure or bool(named_tensors(value))


def _parts(name: str, got: Any, want: Any, is_public: bool) -> list[tuple[str, Any, Any, bool]]:
    if not isinstance(want, CONTAINERS):
        given, wanted = attributes(got), attributes(want)
        return [(f"{name}.{key}", given.get(key), one, is_public and key[0] != "_") for key, one in wanted.items()]
    wanted = dict(items(want))
    if not isinstance(got, CONTAINERS) or (given := dict(items(got))).keys() != wanted.keys():
        raise WrongResult(f"{name} does not hold the reference's {len(want)} items")
    return [(f"{name}[{key!r}]", given[key], one, is_public) for key, one in wanted.items()]
