"""An asv suite, with its plain and its kernel benchmarks, behind the suite protocol."""

from __future__ import annotations

import importlib
import itertools
import os
import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kernelwatch.errors import one_line
from kernelwatch.series import Series, benchmark_of
from kernelwatch.suite import Benchmark, Capability, Contents, Entry, ImportFailure
from kernelwatch.worker.plain import PlainBenchmark, cores_of, holds_setup
from kernelwatch.worker.runner_internals import (
    benchmarks_in,
    declared_direction,
    has_setup,
    update_sys_path,
)
from kernelwatch.worker.traces import user_trace

_PACKAGES = ("torch", "triton", "numpy")
_ADDRESS_OR_PATH = re.compile(r" at 0x[0-9a-f]+| from '[^']*'(?=>)")
_OF_A_KERNEL: tuple[Capability, ...] = (
    "concurrent",
    "shared process",
    "early fingerprint",
    "preview",
    "device",
    "counters",
)


class _Found(NamedTuple):
    entry: Entry
    benchmark: Any
    """asv's object, which all combinations of its parameters share."""


class AsvSuite:
    def __init__(self, folder: Path, left_out: Collection[str] = ()) -> None:
        self._package, self._left_out = folder.name, left_out
        self._by_module: dict[str, dict[str, _Found]] = {}
        self._contents: Contents | None = None
        update_sys_path(str(folder))

    def contents(self) -> Contents:
        """Imports every module that is not left out, once."""
        if self._contents is None:
            entries, errors, waiting = [], {}, [""]
            while waiting:
                module = waiting.pop(0)
                try:
                    entries += [found.entry for found in self._found_in(module).values()]
                    waiting += self._submodules(module)
                except BaseException as error:
                    errors[module] = ImportFailure(one_line(error), user_trace(error))
            self._contents = Contents(entries, errors, _versions())
        return self._contents

    def find(self, name: str, module: str, combination: int) -> Benchmark:
        """Imports only `module`. The combination's index serves if a parameter, such as a set, prints differently."""
        known = self._found_in(module)
        by_index = {(one.entry.series.benchmark, one.entry.combination): one for one in known.values()}
        found = known.get(name) or by_index.get((benchmark_of(name), combination))
        if found is None:
            raise LookupError(f"{name} was listed, but another process does not find it")
        found.benchmark.set_param_idx(found.entry.combination)
        if case := _case(found.benchmark):
            from kernelwatch.worker.kernel import KernelBenchmark

            return KernelBenchmark(found.benchmark, case, self._package)
        return PlainBenchmark(found.benchmark)

    def _found_in(self, module: str) -> dict[str, _Found]:
        if module not in self._by_module:
            self._by_module[module] = {
                entry.series.name: _Found(entry, benchmark)
                for benchmark in benchmarks_in(self._import(module))
                for entry in _entries(benchmark, module)
            }
        return self._by_module[module]

    def _submodules(self, module: str) -> list[str]:
        folders = getattr(self._import(module), "__path__", [])
        found = pkgutil.iter_modules(folders, prefix=f"{module}." if module else "")
        return [child.name for child in found if child.name not in self._left_out]

    def _import(self, module: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{module}" if module else self._package)


def _case(benchmark: Any) -> Any:
    """What `kernelwatch.measure.benchmark` declared, or None. That needs Python 3.11, and a plain suite does not."""
    case = getattr(benchmark.func, "case", None)
    if type(case).__module__ != "kernelwatch.measure.case":
        return None
    from kernelwatch.measure.declare import series_case

    return series_case(benchmark.func)


def _entries(benchmark: Any, module: str) -> Iterator[Entry]:
    case = _case(benchmark)
    capabilities: tuple[Capability, ...] = ()
    if case:
        capabilities = (*_OF_A_KERNEL, "held setup") if has_setup(benchmark) else _OF_A_KERNEL
    elif holds_setup(benchmark):
        capabilities = ("held setup",)
    # A case has one name, however many modules import it.
    name = case.name if case else benchmark.name
    for combination, params in enumerate(itertools.product(*map(_labels, benchmark.params))):
        yield Entry(
            Series(name, params, str(benchmark.unit), declared_direction(benchmark), tuple(benchmark.param_names)),
            capabilities,
            module,
            combination,
            timeout=float(benchmark.timeout) if benchmark.timeout else None,
            cache=benchmark.setup_cache_key,
            cache_timeout=float(benchmark.setup_cache_timeout) if benchmark.setup_cache_timeout else None,
            cores=0 if case else cores_of(benchmark),
        )


def _labels(reprs: list[str]) -> list[str]:
    """asv's reprs, without the addresses and paths that differ from side to side. Repeats are numbered."""
    labels = [_ADDRESS_OR_PATH.sub("", text.replace(os.environ["ASV_ENV_DIR"] + os.sep, "")) for text in reprs]
    return [
        f"{label} ({labels[:at].count(label)})" if labels.count(label) > 1 else label for at, label in enumerate(labels)
    ]


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {"python": sys.version.split()[0], **{name: str(version) for name, version in loaded.items() if version}}
