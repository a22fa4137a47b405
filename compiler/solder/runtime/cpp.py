"""Builds and loads a graph's C++."""

import ctypes
import os
import platform
import shutil
import struct
import subprocess
from collections.abc import Callable, Sequence
from functools import cache as memoize
from pathlib import Path
from typing import Any

from solder.errors import CompileError, CppError
from solder.runtime import cache

# No contraction into fused multiply-adds: `x * s - max(x * s)` must be exactly 0 at the maximum.
_ARITHMETIC = "-ffp-contract=off -fwrapv -fno-math-errno -fno-trapping-math"
_PROCESSOR = "-march=native -mprefer-vector-width=512" if platform.machine() == "x86_64" else "-march=native"
# These would turn selections into branches that no longer vectorise, and short vector loops into string instructions.
_STRAIGHT_LOOPS = "-fno-thread-jumps -fno-tree-pre -fno-tree-loop-distribute-patterns"
# GCC 12's induction variable pass can give a masked load a wrong address.
_AVOIDED = "-fno-ivopts"
_FLAGS = f"-O3 {_PROCESSOR} {_STRAIGHT_LOOPS} {_AVOIDED} -std=c++17 -shared -fPIC -fopenmp {_ARITHMETIC}".split()


@memoize
def _identity(compiler: str) -> list[str]:
    """The compiler's own account of its version and of this processor."""
    command = [compiler, "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    return sorted(_run(command, "does not work as a C++ compiler").splitlines())


def _run(command: list[str], failure: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        first_error = next((line for line in lines if "error" in line), lines[0])
        raise CppError(f"{command[0]} {failure}: {first_error}", done.stderr)
    return done.stdout


def read_headers(*names: str) -> str:
    return "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


def load(source: str, flags: Sequence[str]) -> ctypes.CDLL:
    wanted = os.environ.get("CXX") or "g++"
    compiler = shutil.which(wanted)
    if compiler is None:
        raise CompileError(f"no C++ compiler: {wanted!r} was not found; install g++, or name another in CXX")

    def build(output: Path) -> None:
        unit = cache.text_entry("source", f"{cache.key(source)}.cpp", lambda: source)
        _run([compiler, str(unit), *flags, "-o", str(output)], "failed")

    key = cache.key(source, flags, _identity(compiler))
    return ctypes.CDLL(str(cache.entry("cpp", f"{key}.so", build)))


class Library:
    def __init__(self, kernels: str) -> None:
        self._library = load(read_headers("prelude.h", "memory.h", "functions.h") + kernels, _FLAGS)

    def kernel(self, name: str, pointers: int, sizes: int) -> Callable[..., Any]:
        """Takes addresses, then sizes, then the number of threads. Returns whether a check failed."""
        # ctypes takes several times as long to convert an argument as `struct` does to pack it.
        entry = self._library[f"{name}_packed"]
        pack = struct.Struct(f"{pointers}Q{sizes + 1}q").pack
        return lambda *arguments: entry(pack(*arguments))
