"""Caches the timings of `triton.autotune` for one gate run, so that every process picks the same config.

Only timings are shared. Each process compiles and launches its own code.
"""

from __future__ import annotations

import ast
import hashlib
import importlib
import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from kernelwatch.portable.cache import TUNING_VARIABLE
from kernelwatch.portable.hooks import when_imported
from kernelwatch.portable.jit import jit_source
from kernelwatch.worker.crowd import wait_until_alone

_tuners: set[Any] = set()


def forget_tuning() -> None:
    """Clear the autotuners' caches: `key=` may omit a size, so one benchmark's choice could leak into the next."""
    while _tuners:
        _tuners.pop().cache.clear()


@lru_cache(maxsize=None)
def share_tuning() -> None:
    # A suite may import Triton as late as in the benchmark itself.
    when_imported("triton.runtime.autotuner", _patch)


def _patch(module: Any) -> None:
    measure = getattr(module.Autotuner, "_bench", None)
    if measure is None:
        return

    def remembered(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        _tuners.add(tuner)
        try:
            path = Path(os.environ[TUNING_VARIABLE], _key(tuner, config, args, meta))
        except Exception:  # With a Triton version whose internals `_key` cannot read, tuning is not shared.
            return measure(tuner, *args, config=config, **meta)
        if not path.exists():
            wait_until_alone(shares_timings=True)
        if not path.exists():
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(measure(tuner, *args, config=config, **meta)))
            # Of two processes that race, both go by the first.
            with suppress(FileExistsError):
                os.link(draft, path)
        return json.loads(path.read_text())

    module.Autotuner._bench = remembered


def _key(tuner: Any, config: Any, args: tuple[Any, ...], meta: dict[str, Any]) -> str:
    """A hash of the kernel's source, the config, the grid, the scalar arguments and the tensors' layouts."""
    function, values = tuner.fn, {**dict(zip(tuner.arg_names, args)), **meta, **config.all_kwargs()}
    while not hasattr(function, "src"):  # Unwrap `Heuristics` down to the `JITFunction`.
        for name, heuristic in getattr(function, "values", {}).items():
            values[name] = heuristic(values)
        function = function.fn
    if callable(values.get("grid")):
        values["grid"] = values["grid"](values)
    described = [(name, _describe(values[name])) for name in sorted(values)]
    build = importlib.import_module("triton.runtime.cache").triton_key()
    return hashlib.sha256(repr((_describe(function), described, build)).encode()).hexdigest()


def _describe(value: Any) -> str:
    if hasattr(value, "data_ptr"):
        return repr((value.dtype, getattr(value, "shape", None), value.stride() if hasattr(value, "stride") else None))
    if isinstance(value, (tuple, list)):
        return repr([_describe(item) for item in value])
    if hasattr(value, "block_shape"):  # A `TensorDescriptor`.
        return repr((_describe(value.base), value.shape, value.strides))
    if hasattr(value, "used_global_vals"):  # A `JITFunction`.
        # Reading `cache_key` fills `used_global_vals`. The key itself is no use: a comment or a line number changes it.
        _ = value.cache_key
        constants = sorted((name, repr(constant)) for (name, _), (constant, _) in value.used_global_vals.items())
        return repr((ast.dump(ast.parse(jit_source(value))), constants))
    return repr(value)
