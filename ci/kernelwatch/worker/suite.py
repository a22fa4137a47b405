"""The benchmark suite as one side's process sees it."""

from __future__ import annotations

import importlib
import itertools
import os
import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kernelwatch.errors import one_line
from kernelwatch.worker.runner_internals import benchmarks_in, declared_direction, has_setup, update_sys_path
from kernelwatch.worker.traces import user_trace

_PACKAGES = ("torch", "triton", "numpy")
_PLACE = re.compile(r" at 0x[0-9a-f]+| from '[^']*'(?=>)")


class Found(NamedTuple):
    """One of asv's benchmarks, with one choice of its parameters."""

    benchmark: Any
    choice: int

    @property
    def case(self) -> Any:
        """What `kernelwatch.measure.benchmark` declared; None for a plain benchmark."""
        case = getattr(self.benchmark.func, "case", None)
        return case if type(case).__module__ == "kernelwatch.measure.case" else None


class Suite:
    def __init__(self, folder: Path, left_out: Collection[str] = ()) -> None:
        self.package, self._left_out = folder.name, left_out
        self._found: dict[str, dict[str, Found]] = {}
        update_sys_path(str(folder))

    @cached_property
    def listing(self) -> dict[str, Any]:
        """Import every module that is not left out. `gate.listing.Listing` describes the answer."""
        entries, errors, waiting = {}, {}, [""]
        while waiting:
            module = waiting.pop(0)
            try:
                entries.update({name: _entry(found, module) for name, found in self._benchmarks(module).items()})
                inner = pkgutil.iter_modules(getattr(self._import(module), "__path__", []), module and f"{module}.")
                waiting += [child.name for child in inner if child.name not in self._left_out]
            except BaseException as error:
                errors[module] = one_line(error), user_trace(error)
        return {"entries": entries, "import_errors": errors, "versions": _versions()}

    def find(self, name: str, module: str, choice: int | None = None) -> Found:
        """Import no more than it takes. `choice` serves if a parameter, such as a set, reads differently here."""
        stem, known = name.partition("(")[0], self._benchmarks(module)
        in_place = (one for key, one in known.items() if key.startswith(f"{stem}(") and one.choice == choice)
        found = known.get(name) or next(in_place, None)
        if found is None:
            raise LookupError(f"{name} was listed, but another process does not find it")
        found.benchmark.set_param_idx(found.choice)
        return found

    def _benchmarks(self, module: str) -> dict[str, Found]:
        if module not in self._found:
            self._found[module] = dict(pair for one in benchmarks_in(self._import(module)) for pair in _choices(one))
        return self._found[module]

    def _import(self, module: str) -> ModuleType:
        return importlib.import_module(f"{self.package}.{module}" if module else self.package)


def _choices(benchmark: Any) -> Iterator[tuple[str, Found]]:
    for choice, values in enumerate(itertools.product(*map(_labels, benchmark.params))):
        found = Found(benchmark, choice)
        # A case that several modules import is still one.
        name = found.case.name if found.case else benchmark.name
        yield (f"{name}({', '.join(values)})" if values else name), found


def _labels(reprs: list[str]) -> list[str]:
    """asv's, less what differs from side to side."""
    labels = [_PLACE.sub("", text.replace(os.environ["ASV_ENV_DIR"] + os.sep, "")) for text in reprs]
    return [
        f"{label} ({labels[:at].count(label)})" if labels.count(label) > 1 else label for at, label in enumerate(labels)
    ]


def _entry(found: Found, module: str) -> dict[str, Any]:
    benchmark = found.benchmark
    return {
        "module": module,
        "kernel": found.case is not None,
        "has_setup": has_setup(benchmark),
        "choice": found.choice,
        "unit": str(benchmark.unit),
        "higher_is_better": declared_direction(benchmark),
        "timeout": benchmark.timeout and float(benchmark.timeout),
        "cache": benchmark.setup_cache_key,
        "cache_timeout": benchmark.setup_cache_timeout and float(benchmark.setup_cache_timeout),
    }


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {"python": sys.version.split()[0], **{name: str(version) for name, version in loaded.items() if version}}
