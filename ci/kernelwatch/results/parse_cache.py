"""Caches a folder's parsed files, so that reading it again parses only the new ones.

A file is recognised by a hash of its content. As in git, it is hashed again only if its size, inode or times change.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from kernelwatch.results import asv_file
from kernelwatch.results.array_cache import entry_path, load_arrays, store_arrays
from kernelwatch.results.asv_file import Catalog, Entry, Header, ResultFile

WORTH_KEEPING = 8 * 2**20
"""Bytes of JSON. Less is parsed faster than the cache is written."""
FOLDERS_KEPT = 8
CLOCK_RESOLUTION = 3.0
"""Seconds. A file system's times may not show a second change within them."""


class _Index(NamedTuple):
    """The first array of a cache entry. The others hold the arrays of `ResultFile`, file after file."""

    catalog: list[Entry]
    headers: dict[str, Header]
    """By the hash of the file."""
    entry_counts: list[int]
    cell_counts: list[int]
    hashes: dict[str, str]
    """By `_stamp`."""


class CachedParser:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._path = entry_path("results", [_version(), os.fsencode(self._folder)])
        self.catalog, self._files, self._old_hashes = _load(self._path)
        self._used_files: dict[str, ResultFile] = {}
        self._hashes: dict[str, str] = {}
        self._bytes_parsed = 0

    def parse(self, path: Path) -> ResultFile:
        stamp = _stamp(path)
        key = self._old_hashes.get(stamp) or self._read(path)
        if stamp:
            self._hashes[stamp] = key
        self._used_files[key] = self._files[key]
        return self._files[key]

    def _read(self, path: Path) -> str:
        content = asv_file.read_bytes(path)
        key = hashlib.sha256(content).hexdigest()
        if key not in self._files:
            self._files[key] = asv_file.parse_result(content, self.catalog)
            self._bytes_parsed += len(content)
        return key

    def save(self) -> None:
        """Store the files that were asked for, but never inside the results folder."""
        if self._bytes_parsed < WORTH_KEEPING or self._path.resolve().is_relative_to(self._folder):
            return
        headers = {key: file.header for key, file in self._used_files.items()}
        _, entries, values, *others = zip(*self._used_files.values(), strict=True)
        index = _Index(self.catalog.entries, headers, list(map(len, entries)), list(map(len, values)), self._hashes)
        arrays = map(np.concatenate, [entries, values, *others])
        store_arrays(self._path, [np.frombuffer(msgspec.json.encode(index), np.uint8), *arrays], FOLDERS_KEPT)


def _load(path: Path) -> tuple[Catalog, dict[str, ResultFile], dict[str, str]]:
    if not (stored := load_arrays(path)):
        return Catalog(), {}, {}
    index = msgspec.json.decode(stored[0].tobytes(), type=_Index)
    entries = np.split(stored[1], np.cumsum(index.entry_counts)[:-1])
    cells = [np.split(array, np.cumsum(index.cell_counts)[:-1]) for array in stored[2:]]
    files = map(ResultFile, index.headers.values(), entries, *cells)
    return Catalog(index.catalog), dict(zip(index.headers, files, strict=True)), index.hashes


def _stamp(path: Path) -> str:
    """Changes whenever the file does, as no program can set its ctime back. Empty if the file is too new to be sure."""
    with suppress(OSError):
        stat = path.stat()
        if time.time() - max(stat.st_ctime, stat.st_mtime) > CLOCK_RESOLUTION:
            return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path.name!a}"
    return ""


def _version() -> bytes:
    return Path(asv_file.__file__).read_bytes() + Path(__file__).read_bytes()
