"""The site's folder. A manifest lists what the dashboard wrote there, and nothing else is ever replaced or removed."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.atomic import replacing, write_text

VERSION = 1
# Not `.json`, which would be read as a result if the site lay in the results folder.
MANIFEST = "kernelwatch.manifest"


class _Entry(NamedTuple):
    key: str
    """Stands for all that the file is made from. Empty while a build is writing it."""
    digests: list[str]
    """Of its content; while a build is under way, of the old content too."""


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
        """Files are written in the order added. If that is cut short, the next build still knows them for its own."""
        either = dict(self._old)
        for name in self._unwritten:
            either[name] = _Entry("", self._old.get(name, _Entry("", [])).digests + self._new[name].digests)
        self._write_manifest(either)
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
        files = {name: entries[name]._asdict() for name in sorted(entries)}
        write_text(self._folder / MANIFEST, json.dumps({"version": VERSION, "files": files}, indent=1) + "\n")


def _read_manifest(path: Path) -> dict[str, _Entry]:
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise KernelwatchError(f"{path} has format version {document['version']}; upgrade kernelwatch to use it")
        entries = {name: _Entry(entry["key"], list(entry["digests"])) for name, entry in document["files"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise KernelwatchError(f"cannot read {path}: {one_line(error)}; name another folder with --out") from error
    for name in entries:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise KernelwatchError(f"{path} lists {name!r}, which lies outside the site")
    return entries
