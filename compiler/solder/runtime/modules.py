"""Runs generated Python."""

from pathlib import Path
from typing import Any

from solder.runtime import cache


def execute(path: Path, **names: Any) -> dict[str, Any]:
    """The globals of a module, run from a file so that tracebacks, and Triton, can find its source."""
    namespace = {"__name__": f"solder_generated_{path.stem}", "__file__": str(path), **names}
    exec(compile(path.read_text(encoding="utf-8"), path, "exec"), namespace)
    return namespace


def save(source: str) -> Path:
    return cache.text_entry("source", f"{cache.key(source)}.py", lambda: source)
