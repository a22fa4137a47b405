"""The heuristics that propose a template's candidates, keyed by (implementation, device, operation)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import torch

ATEN, TILED = "aten", "tiled"
"""The library's call, and solder's own kernel."""
DEVICES = ("cpu", "cuda")


class Problem(Protocol):
    @property
    def op(self) -> str: ...

    @property
    def device(self) -> str: ...


P = TypeVar("P", bound=Problem)
C = TypeVar("C")
Heuristic = Callable[[P, torch.dtype], Sequence[C]]
"""A pure function from the problem and the output's dtype to configs."""


@dataclass(frozen=True)
class Candidate(Generic[C]):
    template: str
    config: C


@dataclass
class Registry(Generic[P, C]):
    templates: Sequence[str]
    operations: Sequence[str]
    _entries: dict[tuple[str, str | None, str | None], Heuristic[P, C]] = field(default_factory=dict)

    def register(
        self, template: str, device: str | None = None, op: str | None = None
    ) -> Callable[[Heuristic[P, C]], Heuristic[P, C]]:
        """A decorator for a heuristic, which replaces any with the same key. None matches any device or operation."""
        _require_one_of(self.templates, "template", template)
        if device is not None:
            _require_one_of(DEVICES, "device", device)
        if op is not None:
            _require_one_of(self.operations, "op", op)

        def add(heuristic: Heuristic[P, C]) -> Heuristic[P, C]:
            self._entries[template, device, op] = heuristic
            return heuristic

        return add

    def lookup(self, template: str, device: str, op: str) -> Heuristic[P, C] | None:
        """The most specific entry. An operation says more than a device does."""
        keys = [(template, device, op), (template, None, op), (template, device, None), (template, None, None)]
        return next((self._entries[key] for key in keys if key in self._entries), None)

    def candidates(self, problem: P, out_dtype: torch.dtype) -> list[Candidate[C]]:
        return [
            Candidate(template, config)
            for template in dict.fromkeys(key[0] for key in self._entries)
            if (heuristic := self.lookup(template, problem.device, problem.op))
            for config in heuristic(problem, out_dtype)
        ]

    @property
    def has_user_heuristics(self) -> bool:
        return not all(getattr(one, "__module__", "").startswith("solder.") for one in self._entries.values())


def _require_one_of(known: Sequence[str], kind: str, name: str) -> None:
    if name not in known:
        raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
