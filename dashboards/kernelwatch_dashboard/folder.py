"""The site's folder. A manifest lists what the dashboard wrote there, and nothing else is ever replaced or removed."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing
from kernelwatch.results.stored import Format

# Not `.json`, which would be read as a result if the site lay in the results folder.
MANIFEST = "kernelwatch.manifest"


class _Entry(msgspec.Struct):
    key: str
    """A hash of everything that the file is made from. Empty while a build is writing it."""
    digests: list[str]
    """Of its content; while a build is under way, of the old content too."""


class _Manifest(msgspec.Struct):
    files: dict[str, _Entry]


_FORMAT = Format("a dashboard's manifest", 1, _Manifest)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


class Site:
    """Collects the files of a build. Nothing is written before `save`, so a refusal leaves the folder as it was."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise KernelwatchError(f"{folder} is a file; the dashboard needs a folder")
        self._folder = folder
        self._old = _read_manifest(folder / MANIFEST)
        self._new: dict[str, _Entry] = {}
        self._unwritten: dict[str, bytes] = {}

    def add(self, name: str, key: str, make: Callable[[], bytes]) -> None:
        """`make` is not called if the file that was made from the same `key` is still there."""
        if name in self._new:
            return
        if name in self._old and self._old[name].key == key and (self._folder / name).is_file():
            self._new[name] = self._old[name]
            return
        content, present = make(), self._digest_of(name)
        self._new[name] = _Entry(key, [digest(content)])
        if present in self._new[name].digests:
            return
        if present and not self._is_ours(name, present):
            raise KernelwatchError(
                f"{self._folder / name} is not as the dashboard wrote it, so it is left alone; "
                "move it away, or name another folder with --out"
            )
        self._unwritten[name] = content

    def add_bytes(self, name: str, content: bytes) -> None:
        self.add(name, digest(content), lambda: content)

    def save(self) -> None:
        """Files are written in the order added. The manifest lists them first, in case the build is interrupted."""
        in_progress = dict(self._old)
        for name in self._unwritten:
            old_digests = self._old[name].digests if name in self._old else []
            in_progress[name] = _Entry("", old_digests + self._new[name].digests)
        self._write_manifest(in_progress)
        for name, content in self._unwritten.items():
            with replacing(self._folder / name) as draft:
                draft.write_bytes(content)
        for name in self._old.keys() - self._new.keys():
            if self._is_ours(name, self._digest_of(name)):
                (self._folder / name).unlink()
        self._write_manifest(self._new)

    def _is_ours(self, name: str, present: str | None) -> bool:
        return name in self._old and present in self._old[name].digests

    def _digest_of(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return digest((self._folder / name).read_bytes())
        return None

    def _write_manifest(self, entries: dict[str, _Entry]) -> None:
        _FORMAT.write(self._folder / MANIFEST, _Manifest(dict(sorted(entries.items()))))


def _read_manifest(path: Path) -> dict[str, _Entry]:
    entries = _FORMAT.read(path).files if path.exists() else {}
    for name in entries:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise KernelwatchError(f"{path} lists {name!r}, which lies outside the site")
    return entries
