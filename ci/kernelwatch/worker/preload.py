"""What a fork server does once, so that its workers need not. None of it may start CUDA."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from typing import Any

from kernelwatch.portable.cache import BYTECODE_VARIABLE
from kernelwatch.suite import Contents


@contextmanager
def writing_installed_bytecode() -> Iterator[None]:
    """None goes into a checkout. But some installers leave no bytecode, and torch takes seconds to compile."""
    if not os.environ.get(BYTECODE_VARIABLE):
        yield
        return
    write: Any = SourceFileLoader.set_data

    def write_if_installed(loader: SourceFileLoader, path: str, *data: Any, **options: Any) -> None:
        if "/site-packages/" in path:
            write(loader, path, *data, **options)

    SourceFileLoader.set_data, sys.dont_write_bytecode = write_if_installed, False  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        SourceFileLoader.set_data, sys.dont_write_bytecode = write, True  # type: ignore[method-assign]


def preload_for(contents: Contents) -> None:
    """Only where the suite itself has imported torch. A worker meets any error again, and reports it."""
    if "torch" not in sys.modules:
        return
    with suppress(Exception):
        if any("device" in entry.capabilities for entry in contents.entries):
            importlib.import_module("kernelwatch.worker.kernel")
        if "triton" in sys.modules and os.path.exists("/dev/nvidiactl"):
            # Triton hashes its own installation before it looks in its cache.
            importlib.import_module("triton.runtime.cache").triton_key()
            # Its first launch imports this, to know the types of arguments.
            importlib.import_module("triton.experimental.gluon.nvidia.hopper")
