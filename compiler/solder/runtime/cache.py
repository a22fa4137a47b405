"""A content-addressed store on disk. An intact entry never changes, so concurrent writers of one key agree."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from solder.errors import CompileError
from solder.runtime import eviction


def directory() -> Path:
    if chosen := os.environ.get("SOLDER_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "solder"


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def compiler_version() -> str:
    """A hash of solder's own source."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in ("*.py", "*.h") for path in package.rglob(pattern))
    return key(*((path.relative_to(package).as_posix(), path.read_bytes()) for path in files))


def entry(kind: str, name: str, create: Callable[[Path], object]) -> Path:
    """The path of an entry, to be read at once. If it is missing or damaged, `create` writes it to a scratch path."""
    path = directory() / kind / name
    if _is_intact(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=eviction.SCRATCH_PREFIX, dir=path.parent)
    except OSError as error:
        raise CompileError(f"cannot write to the cache {directory()}: {error.strerror}; set SOLDER_CACHE_DIR") from None
    with scratch:
        draft = Path(scratch.name) / name
        create(draft)
        with draft.open("ab") as file:
            file.write(_checksum_line(draft.read_bytes(), path))
        written = len(eviction.hold(draft))
        try:
            os.link(draft, path)  # The first writer wins, so all agree even on an entry that was found by timing.
        except OSError:  # There is an entry already, or the file system has no hard links.
            if not _is_intact(path):
                shutil.rmtree(path, ignore_errors=True)  # In case a folder has the entry's name.
                draft.replace(path)
    eviction.account_for(directory(), written)
    return path


def contains(kind: str, name: str) -> bool:
    return _is_intact(directory() / kind / name)


def find(kind: str, name: str) -> Path | None:
    """As `entry`, but None if it is missing or damaged."""
    return directory() / kind / name if contains(kind, name) else None


def discard(kind: str, name: str) -> None:
    with suppress(OSError):
        (directory() / kind / name).unlink()


def _checksum_line(content: bytes, path: Path) -> bytes:
    """A last line with a checksum. It is a comment in source, and a shared library's loader never reads that far."""
    return f"\n{'//' if path.suffix == '.cpp' else '#'} {hashlib.sha256(content).hexdigest()[:16]}\n".encode()


def _is_intact(path: Path) -> bool:
    try:
        stored = eviction.hold(path)
    except OSError:
        return False
    content = stored[: -len(_checksum_line(b"", path))]
    return stored == content + _checksum_line(content, path)


def text_entry(kind: str, name: str, create: Callable[[], str]) -> Path:
    return entry(kind, name, lambda path: path.write_text(create(), encoding="utf-8"))


def read_bytes(path: Path) -> bytes:
    """An entry without its checksum line."""
    return path.read_bytes()[: -len(_checksum_line(b"", path))]


def read_text(path: Path) -> str:
    return read_bytes(path).decode()
