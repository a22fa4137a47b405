"""Simple values: those that read the same in every process, and so can be part of a name."""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import re
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

_LONGEST = 60
_MOST_ITEMS = 16
_DEEPEST = 3
_PATH = re.compile(r"(^|\s)\.{0,2}/|/.*/")
_LIBRARY_VALUES = ("torch.dtype", "torch.device", "torch.memory_format", "triton.language.core.dtype")

_first_seen: dict[int, tuple[weakref.ref[Any], list[tuple[str, str]]]] = {}


def simple(value: Any) -> str | None:
    """Its repr, if it is a simple value."""
    kind = type(value)
    text = None
    if isinstance(value, enum.Enum):
        text = f"{kind.__name__}.{value.name}"
    elif kind is str:
        text = None if _PATH.search(value) else repr(value)
    elif value is None or kind in (bool, float) or (kind is int and value.bit_length() <= 64):
        text = repr(value)
    elif f"{kind.__module__}.{kind.__name__}" in _LIBRARY_VALUES or kind.__module__ == "numpy.dtypes":
        text = str(value)
    elif kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return simple(value.item())
    elif issubclass(kind, (tuple, list)) and len(value) <= _MOST_ITEMS:
        items = [None if type(item) is list else simple(item) for item in value]
        text = None if None in items else f"({', '.join(map(str, items))}{',' if len(items) == 1 else ''})"
    return text if text and len(text) <= _LONGEST else None


def array(value: Any) -> str | None:
    """Such as `bfloat16[8, 4]`, if it is a tensor."""
    if any(kind.__name__ in ("Tensor", "ndarray") for kind in type(value).__mro__):
        with suppress(Exception):  # A nested tensor has no shape.
            return f"{str(value.dtype).rpartition('.')[2]}{list(value.shape)}"
    return None


def size(value: Any) -> str | None:
    """A whole number or a shape as it is, and the length of a list or of a long text."""
    if type(value) is int or (type(value) is tuple and simple(value) and all(type(one) is int for one in value)):
        return simple(value)
    if type(value) is str and len(value) > _LONGEST and not value.startswith("/"):
        return f"{len(value)} characters"
    return f"{len(value)} items" if type(value) in (list, range, bytes) else None


def leaves(name: str, value: Any, depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """The value, or the fields of one that only holds others."""
    kind = type(value)
    fields: list[tuple[str, Any]] | None = None
    if issubclass(kind, dict):
        fields = [(str(key), item) for key, item in value.items() if type(key) in (str, int)]
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = list(zip(value._fields, value))
    elif kind in (tuple, list) and simple(value) is None:
        fields = [(f"{name}[{place}]", item) for place, item in enumerate(value[: _MOST_ITEMS + 1])]
    elif dataclasses.is_dataclass(kind):
        fields = [(one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    elif kind is SimpleNamespace:
        fields = list(vars(value).items())
    if fields is None:
        yield name, value
    elif depth and len(fields) <= _MOST_ITEMS:
        for key, item in fields:
            yield from leaves(key, item, depth - 1)


def fields_of(value: Any) -> list[tuple[str, str]]:
    """What is simple among an object's attributes or a closure's variables, as it was when first seen.

    Later they may hold state, which depends on how often a callable has run.
    """
    known = _first_seen.get(id(value))
    if known and known[0]() is value:
        return known[1]
    if isinstance(value, (type, ModuleType)) or array(value) or simple(value):
        return []
    is_function = type(value) in (FunctionType, functools.partial)
    held = referred_to(value) if is_function else getattr(value, "__dict__", {})
    texts = ((name, simple(one) or array(one)) for name, one in list(held.items()) if not str(name).startswith("_"))
    fields = [(name, text) for name, text in texts if text][:_MOST_ITEMS]
    with suppress(TypeError):
        _first_seen[id(value)] = weakref.ref(value), fields
    return fields


def referred_to(function: Any) -> dict[str, Any]:
    """The variables that a callable reads and does not assign, and the arguments that are bound to it."""
    if type(function) is functools.partial:
        bound = {f"argument {place + 1}": value for place, value in enumerate(function.args)}
        return {**bound, **function.keywords}
    if type(function) in (MethodType, BuiltinMethodType) and not isinstance(function.__self__, ModuleType):
        return {"self": function.__self__}
    if type(function) is not FunctionType:
        return {}
    code = function.__code__
    found = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())))
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    steps = list(dis.get_instructions(code))
    for step in steps:
        if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
            found[step.argval] = function.__globals__[step.argval]
    assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    return {name: value for name, value in found.items() if name not in assigned}
