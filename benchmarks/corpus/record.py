"""Writes down the torch calls that a model makes in eager, so that no compiler has a say in what is harvested."""

import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from .case import Operand

# Operators that both compilers leave to a library, or whose result the host waits for.
_LIBRARY = re.compile(
    r"mm$|mv$|matmul|linear$|conv(olution|\dd)|attention|sort|topk|histc|bincount|nonzero|unique|fft|rnn|_local_scalar|lift_fresh"
)
_PARTIAL = re.compile(r"^(embedding|index|index_select|gather|slice|select|index_copy_|index_put_|scatter_)$")


@dataclass(frozen=True)
class Call:
    text: str
    """A Python expression, with `$3$` for the value numbered 3."""
    operands: tuple[int, ...]
    results: tuple[int, ...]
    """The tensors that it returns."""
    returns_tensor: bool
    updates: Mapping[int, int]
    """From each operand that it overwrites to the number of the new value."""
    is_fusible: bool
    is_view: bool
    is_partial: bool
    """It touches only part of its first operand."""


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


class Recorder(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device
        self.calls: list[Call] = []
        self.values: list[Operand] = []
        self.numbers = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors((args, kwargs))
        operands = [self.numbers[one] if one in self.numbers else self._define(one) for one in tensors]
        versions = [one._version for one in tensors]
        text = self._spell_call(func, args, kwargs)
        with _Operators() as operators:
            result, waits = self._run(lambda: func(*args, **kwargs))
        # A list operator leaves the versions alone below a dispatch mode.
        listed = args[0] if re.fullmatch(r"_foreach_\w+_", getattr(func, "__name__", "")) else ()
        written = {
            number: one
            for number, one, version in zip(operands, tensors, versions, strict=True)
            if one._version != version or any(one is item for item in listed)
        }
        returned = [] if written else _tensors(result)
        is_same = len(returned) == 1 and any(returned[0] is one for one in tensors)
        if not operators.seen or not (written or returned) or is_same:
            return result
        names = [operator.overloadpacket.__name__ for operator in operators.seen]
        is_local = all(one.device.type == self.device for one in tensors + returned)
        is_flat = isinstance(result, Tensor) or not returned or len(result) == len(returned)
        self.calls.append(
            Call(
                text or "",
                tuple(operands),
                tuple(map(self._define, returned)),
                isinstance(result, Tensor),
                {number: self._define(one) for number, one in written.items()},
                bool(text) and is_local and is_flat and not waits and not any(map(_LIBRARY.search, names)),
                is_view=all(operator.is_view for operator in operators.seen),
                is_partial=any(map(_PARTIAL.search, names)),
            )
        )
        return result

    def _define(self, tensor: Tensor) -> int:
        self.numbers[tensor] = len(self.values)
        self.values.append(Operand.of(tensor))
        return len(self.values) - 1

    def _run(self, work: Callable[[], Any]) -> tuple[Any, bool]:
        """Also says whether the host waited for the device, which a CUDA graph cannot do."""
        if self.device != "cuda":
            return work(), False
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = work()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return result, any("called a synchronizing" in str(warning.message) for warning in caught)

    def _spell_call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        name = resolve_name(func) or f"torch.{getattr(func, '__name__', '')}"
        if not name.startswith("torch.Tensor.") and not hasattr(torch, name.split(".")[1]):
            return None
        spelt = list(itertools.chain(map(self._spell, args), (f"{k}={self._spell(v)}" for k, v in kwargs.items())))
        method = name.removeprefix("torch.Tensor.")
        if method == name:
            return f"{name}({', '.join(spelt)})"
        if method.endswith(".__get__"):
            return f"{spelt[0]}.{method.removesuffix('.__get__')}"
        if method in ("__getitem__", "__setitem__"):
            return f"operator.{method.strip('_')}({', '.join(spelt)})"
        return f"{spelt[0]}.{method}({', '.join(spelt[1:])})"

    def _spell(self, value: Any) -> str:
        match value:
            case Tensor():
                return f"${self.numbers[value]}$"
            case list():
                return f"[{', '.join(map(self._spell, value))}]"
            case tuple():
                return f"({''.join(self._spell(item) + ', ' for item in value).rstrip()})"
            case torch.device():
                return "device"
            case type():
                return value.__name__
        return repr(value)


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
