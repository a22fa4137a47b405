"""What the user asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from solder.errors import CompileError

_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cudagraphs": True},
    "max-autotune": {"tune": True, "cudagraphs": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "target": ("cpp", "triton"),
    "matmul": ("auto", "template", "aten"),
    "attention": ("auto", "template", "aten"),
    "tune": (False, True),
    "cudagraphs": (False, True),
    "dropout": ("kernel", "aten"),
}


@dataclass(frozen=True)
class Options:
    target: str | None = None
    """None picks by device."""
    matmul: str = "auto"
    attention: str = "auto"
    tune: bool = False
    """On a GPU, time the candidates of matmuls and large kernels instead of trusting the heuristics."""
    dropout: str = "kernel"
    debug: str | None = field(default=None, repr=False)
    """A folder to write each stage to."""
    cudagraphs: bool = field(default=False, repr=False)
    """Replay the launches as a CUDA graph. This and `debug` change no code, so `repr` keeps them out of cache keys."""


def parse_options(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    if mode is not None and mode not in _MODES:
        raise CompileError(f"unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
    options = dict(options or {})
    debug = options.pop("debug", os.environ.get("SOLDER_DEBUG"))
    if not isinstance(debug, str | os.PathLike | None):
        raise CompileError(f"option 'debug' must be the path of a folder, not {debug!r}")
    for name, value in options.items():
        if name not in _CHOICES:
            raise CompileError(f"unknown option {name!r}; the options are {', '.join(_CHOICES)}, debug")
        if value not in _CHOICES[name]:
            raise CompileError(f"option {name!r} must be one of {', '.join(map(repr, _CHOICES[name]))}, not {value!r}")
    return Options(**_MODES[mode or "default"] | options, debug=os.fspath(debug) if debug else None)
