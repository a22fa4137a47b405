"""Runs generated Python."""

import linecache
from pathlib import Path
from typing import Any

from solder.runtime import cache


def execute(path: Path, **names: Any) -> dict[str, Any]:
    """The globals of a module, run from a file so that tracebacks, and Triton, can find its source."""
    namespace = {"__name__": f"solder_generated_{path.stem}", "__file__": str(path), **names}
    exec(compile(_remember(path), path, "exec"), namespace)
    return namespace


def save(source: str) -> Path:
    _remember(path := cache.text_entry("source", f"{cache.key(source)}.py", lambda: source))
    return path


def _remember(path: Path) -> str:
    """The source, kept where `inspect` looks for it, because the cache may evict the file."""
    if len(linecache.cache.get(str(path), ())) < 2:
        text = path.read_text(encoding="utf-8")
        linecache.cache[str(path)] = len(text), None, text.splitlines(keepends=True), str(path)
    return "".join(linecache.getlines(str(path)))
