"""Where time goes, by cProfile: for each function, its calls, own and cumulative seconds in one benchmark call."""

from __future__ import annotations

import cProfile
import gc
import os
import pstats
import re
import sys
import tempfile
from contextlib import nullcontext
from typing import Any, Callable, ContextManager

from kernelwatch.suite import Profile
from kernelwatch.worker import runner_internals as asv

_BUILT_IN = "~"
_NAMED_BY_HASH = re.compile(r"[0-9a-z]{32,}\.py")  # As compilers name the modules that they write.
_TIMERAW = '''
import cProfile
exec("""{setup}""")
cProfile.run("""{stmt}""", %r)
print(0)
'''


def profile_calls(
    function: Callable[[], object],
    calls: int,
    clock: Callable[[], float] | None = None,
    around: Callable[[], ContextManager[object]] = nullcontext,
) -> Profile:
    """What `around` does before and after each call is left out."""
    profiler = cProfile.Profile(clock) if clock else cProfile.Profile()
    for _ in range(calls):
        with around():
            gc.disable()  # As timeit does.
            try:
                profiler.runcall(function)
            finally:
                gc.enable()
    return _times(pstats.Stats(profiler), calls)


def profile_timeraw(benchmark: Any) -> Profile:
    with tempfile.NamedTemporaryFile() as file:
        asv.run_timeraw(benchmark, _TIMERAW % file.name)
        return _times(pstats.Stats(file.name), 1)


def _times(stats: Any, calls: int) -> Profile:
    """A built-in is listed once for each caller, as `sorted` alone would say nothing of where to look."""
    found: Profile = {}
    for function, (_, count, own, cumulative, callers) in stats.stats.items():
        parts = {_label(function): (count, own, cumulative)}
        if function[0] == _BUILT_IN:
            parts = {f"{_label(function)} in {_label(caller)}": (its[0], *its[2:]) for caller, its in callers.items()}
        for label, figures in parts.items():
            found[label] = [total + figure / calls for total, figure in zip(found.get(label, [0, 0, 0]), figures)]
    return found


def _label(function: tuple[str, int, str]) -> str:
    """The same on both sides, so with no line, and with the file as it lies under the import path."""
    file, _, name = function
    if file == _BUILT_IN:
        return name.strip("<>").replace("built-in method ", "").replace("builtins.", "")
    if _NAMED_BY_HASH.fullmatch(os.path.basename(file)):
        return f"{name} (generated code)"
    root = max((root for root in sys.path if root and file.startswith(root + os.sep)), key=len, default="")
    return f"{name} ({os.path.relpath(file, root) if root else os.path.basename(file)})"
