"""The objects that a project's modules can reach, and whether any of them has changed."""

import sys
import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

_SCALARS = (bool, int, float, str, bytes, type(None))
# Any use changes their objects, which hold caches. torch's settings are read through its own getters.
_CACHING_LIBRARIES = ("torch", "logging", "weakref", "_weakrefset")
# The rest of what Triton's kernels and tuners hold is their caches.
_TRITON_SETTINGS = ("fn", "configs", "kwargs", "num_warps", "num_stages", "num_ctas", "maxnreg", "value")
# What Python and Dynamo add to the objects that they meet.
_MARKS = ("__", "_tags", "_is_torch_compile", "_dynamo", "_torchdynamo")
# With more, a new process is quicker than the walk.
_MOST_OBJECTS = 100_000


class Reachable:
    """A cache cannot be told from a setting, so an entry that a dict gains is a change too."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._seen: dict[int, tuple[object, list[Any]]] = {}
        self._modules = self._own_modules()
        waiting: list[Any] = list(self._modules)
        while waiting and len(self._seen) < _MOST_OBJECTS:
            value = waiting.pop()
            if type(value) not in _SCALARS and id(value) not in self._seen:
                members = self._members(value)
                self._seen[id(value)] = value, members
                waiting += members

    def has_changed(self) -> bool:
        """A module imported since then counts, as what was done to it after its import cannot be known."""
        if len(self._seen) >= _MOST_OBJECTS or not _are_same(self._modules, self._own_modules()):
            return True
        return not all(_are_same(members, self._members(value)) for value, members in self._seen.values())

    def _own_modules(self) -> list[ModuleType]:
        return [sys.modules[name] for name in sorted(filter(self._is_own, list(sys.modules)))]

    def _is_own(self, module: object) -> bool:
        return _package(module) in self._packages

    def _members(self, value: Any) -> list[Any]:
        try:
            return self._read(value)
        except Exception:  # What cannot be read may have changed, and no two of these are the same.
            return [object()]

    def _read(self, value: Any) -> list[Any]:
        # Not `isinstance`, which would wake a lazy proxy.
        kind = type(value)
        if kind in (dict, list, tuple, set, frozenset):
            return list(_items(value))
        if issubclass(kind, ModuleType):
            names = _attributes(value)
            return _named(names, but="__") if self._is_own(names.get("__name__")) else []
        if issubclass(kind, type):
            return _named(vars(value), but="__") if self._is_own(value.__module__) else []
        if kind is FunctionType:
            is_own = self._is_own(value.__globals__.get("__name__"))
            return _held_by_function(value) if is_own else [vars(value).get("__wrapped__")]
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind is partial:
            return [value.func, value.args, value.keywords]
        if kind is MethodType:
            return [value.__self__]
        if kind is ContextVar:
            return [value.get(None)]
        if issubclass(kind, threading.local):
            return _named(vars(value), but="__")
        if issubclass(kind, torch.Tensor):
            return [_describe_tensor(value), *_named(_attributes(value), but=_MARKS)]
        if issubclass(kind, torch.nn.Module) or self._is_own(kind.__module__):
            return [*_items(value), *_named(_attributes(value), but=_MARKS)]
        if _package(kind.__module__) == "triton":
            return list(map(_attributes(value).get, _TRITON_SETTINGS))
        if _package(kind.__module__) in _CACHING_LIBRARIES:
            return []
        # A library keeps what it works out on first use in private attributes.
        return [*_items(value), *_named(_attributes(value), but="_")]


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _named(attributes: Mapping[Any, Any], but: str | tuple[str, ...]) -> list[Any]:
    return [part for pair in list(attributes.items()) if not str(pair[0]).startswith(but) for part in pair]


def _attributes(value: object) -> dict[str, Any]:
    """Read without running any code of the object's class, and less what it has merely memoised."""
    found = {}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if type(member) is cached_property:
                found.pop(name, None)
            elif type(member) is MemberDescriptorType and "__slots__" in vars(kind):
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
    return found


def _items(value: Any) -> Iterable[Any]:
    if issubclass(type(value), dict):
        return chain.from_iterable(list(dict.items(value)))
    for container in (list, tuple, set, frozenset, deque):
        if issubclass(type(value), container):
            return container.__iter__(value)
    return ()


def _describe_tensor(tensor: torch.Tensor) -> str:
    """`Module.half` and its like replace a parameter's data, and leave its version as it is."""
    with torch._C.DisableTorchFunction():
        version = None if tensor.is_inference() else tensor._version
        return repr((version, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad))


def _held_by_function(function: FunctionType) -> list[Any]:
    held = [function.__defaults__, function.__kwdefaults__, *_named(vars(function), but=_MARKS)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            held.append(cell.cell_contents)
    return held


def _are_same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(_is_same, before, now))


def _is_same(before: Any, now: Any) -> bool:
    return before is now or (type(before) in _SCALARS and type(before) is type(now) and before == now)
