"""The benchmark suite as one side's process sees it."""

from __future__ import annotations

import importlib
import itertools
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.errors import one_line
from kernelwatch.worker.runner_internals import attribute, disc_benchmarks, get_benchmark_from_name, update_sys_path
from kernelwatch.worker.traces import user_trace

_PACKAGES = ("torch", "triton", "numpy")
_PLACE = re.compile(r" at 0x[0-9a-f]+| from '[^']*'(?=>)")
_RATE = re.compile(r"(?i:(/ ?|per )(s|secs?|second|ms|us|min|minute)|hz|\b[fqr]ps|bps|[kmgtp]flops)$|(FL)?OPS$")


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
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[str, Found] = {}
        update_sys_path(str(folder))

    @cached_property
    def listing(self) -> dict[str, Any]:
        """Import everything. `gate.side.Listing` describes the answer."""
        errors = dict(_import_all(self._folder.name))
        try:
            for benchmark in disc_benchmarks(str(self._folder), ignore_import_errors=True):
                self._found.update(_choices(benchmark))
        except Exception as error:
            errors[""] = _failure(error)
        entries = {name: _entry(found) for name, found in self._found.items()}
        return {"entries": entries, "import_errors": errors, "versions": _versions()}

    def find(self, name: str, choice: int | None = None) -> Found:
        """Import no more than it takes. `choice` serves if a parameter, such as a set, reads differently here."""
        stem = name.partition("(")[0]
        if name not in self._found:
            # asv's short cut does not know every way to name a benchmark.
            with suppress(Exception):
                self._found.update(_choices(get_benchmark_from_name(str(self._folder), stem)))
        if name not in self._found:
            _ = self.listing
        in_place = (one for key, one in self._found.items() if key.startswith(f"{stem}(") and one.choice == choice)
        found = self._found.get(name) or next(in_place, None)
        if found is None:
            raise LookupError(f"{name} was listed, but another process does not find it")
        found.benchmark.set_param_idx(found.choice)
        return found


def _choices(benchmark: Any) -> Iterator[tuple[str, Found]]:
    for choice, values in enumerate(itertools.product(*map(_labels, benchmark.params))):
        found = Found(benchmark, choice)
        # A case that several modules import is still one.
        name = found.case.name if found.case else benchmark.name
        yield (f"{name}({', '.join(values)})" if values else name), found


def _labels(reprs: list[str]) -> list[str]:
    """asv's, less what differs from side to side."""
    labels = [_PLACE.sub("", text) for text in reprs]
    return [
        f"{label} ({labels[:at].count(label)})" if labels.count(label) > 1 else label for at, label in enumerate(labels)
    ]


def _entry(found: Found) -> dict[str, Any]:
    benchmark = found.benchmark
    rises = attribute(benchmark, "higher_is_better")
    return {
        "kernel": found.case is not None,
        "choice": found.choice,
        "version": str(benchmark.version),
        "unit": str(benchmark.unit),
        "higher_is_better": bool(_RATE.search(str(benchmark.unit))) if rises is None else bool(rises),
        "timeout": benchmark.timeout and float(benchmark.timeout),
        "cache": benchmark.setup_cache_key,
        "cache_timeout": benchmark.setup_cache_timeout and float(benchmark.setup_cache_timeout),
    }


def _import_all(name: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Import a package and all under it, yielding the errors, of which asv's discovery keeps no record."""
    try:
        module = importlib.import_module(name)
    except BaseException as error:
        yield name.partition(".")[2], _failure(error)
    else:
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
            yield from _import_all(child.name)


def _failure(error: BaseException) -> tuple[str, str]:
    return one_line(error), user_trace(error)


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {"python": sys.version.split()[0], **{name: str(version) for name, version in loaded.items() if version}}
