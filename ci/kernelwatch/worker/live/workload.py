"""What a script gives a callable to do. A call is not compared across an edit that changes this."""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from kernelwatch.worker.live.values import array, leaves, referred_to, size

_DTYPE = re.compile(r"(b?float|u?int|complex)\d+\w*|half|double")


class Workload:
    def __init__(self, is_scripts: Callable[[str], bool]) -> None:
        """`is_scripts` tells whether a file belongs to the benchmark, rather than to the code under test."""
        self.inputs: dict[str, str] = {}
        self._is_scripts = is_scripts
        self._sizes: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        self._followed: set[CodeType] = set()

    @property
    def sizes(self) -> dict[str, str]:
        """Beside tensors, a number in the code is more often a kernel's tuning, which is under test."""
        return self._sizes if self.inputs else {**self._sizes, **self._numbers}

    def add_variables(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self.inputs.update((key, shape) for key, leaf in leaves(name, value) if (shape := array(leaf)))
            if text := size(value):
                self._sizes[name] = text
            self.add_body(value)

    def add_body(self, function: Any) -> None:
        """A function of the script that needs no arguments is a benchmark's body. One that does may be a kernel."""
        if type(function) is not FunctionType or not self._is_scripts(function.__code__.co_filename):
            return
        code = function.__code__
        if code.co_argcount == len(function.__defaults__ or ()) and code not in self._followed:
            self._followed.add(code)
            self.add_variables(referred_to(function))
            self.add_numbers(code, "the call" if code.co_name == "<lambda>" else code.co_name)

    def add_numbers(self, code: CodeType, place: str) -> None:
        """Those written in the code, but for the 0 of each import. With their count in the name, one may be added."""
        loaded = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
        numbers = sorted(text for value in loaded if type(value) in (int, tuple) and value and (text := size(value)))
        for count, text in enumerate(numbers, 1):
            self._numbers[f"number {count} of {len(numbers)} in {place}"] = text

    def add_setup(self, setup: Callable[[], object]) -> None:
        """The tensors that a `Timer`'s setup makes do not exist yet, so its code stands for them."""
        self.add_variables(referred_to(setup))
        self.add_numbers(setup.__code__, "the setup")
        dtypes = filter(_DTYPE.fullmatch, setup.__code__.co_names)
        self._sizes["the setup's dtypes"] = ", ".join(dtypes) or "the default"
