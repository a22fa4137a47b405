"""Keeps a folder's parsed files, so that reading it again parses only what is new.

A file is known by a hash of its content and the cache by a hash of the parser's source. As in git, a file that has not
been touched since it was hashed is not read again. The cache is a zip of plain arrays, whose checksums show any damage.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kernelwatch.portable.cache import cache_folder
from kernelwatch.results import asv_file
from kernelwatch.results.asv_file import Catalog, Entry, Header, ResultFile
from kernelwatch.results.atomic import replacing

WORTH_KEEPING = 8 * 2**20
"""Bytes of JSON. Less is parsed sooner than the cache is written."""
FOLDERS_KEPT = 8
SETTLED = 3.0
"""Seconds. A file system's clock may be too coarse to show a second change within them."""
_ARRAYS = ("entries", "value", "status", "low", "high")


class CachedParser:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._path = cache_folder("results", hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:32] + ".npz")
        self._used: dict[str, ResultFile] = {}
        self._stamps: dict[str, str] = {}
        self._bytes_parsed = 0
        try:
            self.catalog, self._known, self._hashed = _load(self._path)
        except Exception:  # Damage shows as any of a dozen errors of zipfile, NumPy and json, and all mean the same.
            self.catalog, self._known, self._hashed = Catalog(), {}, {}

    def parse(self, path: Path) -> ResultFile:
        stamp = _stamp(path)
        key = self._hashed.get(stamp) or self._read(path)
        if stamp:
            self._stamps[stamp] = key
        self._used[key] = self._known[key]
        return self._used[key]

    def _read(self, path: Path) -> str:
        content = asv_file.read_bytes(path)
        key = hashlib.sha256(content).hexdigest()
        if key not in self._known:
            self._known[key] = asv_file.parse_result(content, self.catalog)
            self._bytes_parsed += len(content)
        return key

    def save(self) -> None:
        """Store the files that were asked for. A cache that cannot be written is only slower."""
        with suppress(OSError):
            if self._bytes_parsed < WORTH_KEEPING:
                os.utime(self._path)
            elif not self._path.resolve().is_relative_to(self._folder):
                _store(self._path, self.catalog, self._used, self._stamps)
                keep_newest(self._path.parent, FOLDERS_KEPT)


def keep_newest(folder: Path, count: int) -> None:
    for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)[count:]:
        path.unlink()


def _stamp(path: Path) -> str:
    """Differs after any change to the file, as no program can set its ctime back. Empty if that is not sure."""
    with suppress(OSError):
        facts = path.stat()
        if time.time() - max(facts.st_ctime, facts.st_mtime) > SETTLED:
            return f"{facts.st_dev} {facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {path.name}"
    return ""


def _store(path: Path, catalog: Catalog, files: dict[str, ResultFile], stamps: dict[str, str]) -> None:
    listed = [(key, file.header, len(file.entries), len(file.value)) for key, file in files.items()]
    index = json.dumps({"version": _version(), "catalog": catalog.entries, "files": listed, "stamps": stamps})
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(file, name) for file in files.values()]) for name in _ARRAYS
    }
    with replacing(path) as draft, draft.open("wb") as archive:
        np.savez(archive, index=np.frombuffer(index.encode(), np.uint8), **arrays)


def _load(path: Path) -> tuple[Catalog, dict[str, ResultFile], dict[str, str]]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        index = json.loads(archive["index"].tobytes())
        if index["version"] != _version():
            return Catalog(), {}, {}
        keys, headers, entries, cells = zip(*index["files"], strict=True)
        parts = [np.split(archive[name], np.cumsum(entries if name == "entries" else cells)[:-1]) for name in _ARRAYS]
    files = (ResultFile(Header(*header), *arrays) for header, *arrays in zip(headers, *parts, strict=True))
    return Catalog(Entry(*entry) for entry in index["catalog"]), dict(zip(keys, files, strict=True)), index["stamps"]


def _version() -> str:
    return hashlib.sha256(Path(asv_file.__file__).read_bytes() + Path(__file__).read_bytes()).hexdigest()
