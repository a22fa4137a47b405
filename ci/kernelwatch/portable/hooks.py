"""Patching a module as soon as it is imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any, Callable


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    class Finder:
        def find_spec(self, wanted: str, *_: Any) -> Any:
            if wanted != name:
                return None
            sys.meta_path.remove(self)
            return spec_with_hook(name, patch)

    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())


def spec_with_hook(name: str, patch: Callable[[Any], None]) -> Any:
    spec: Any = importlib.util.find_spec(name)
    if spec is not None:
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            patch(module)

        spec.loader.exec_module = execute_and_patch
    return spec
