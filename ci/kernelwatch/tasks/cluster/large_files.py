"""The data of Git LFS that some commits need."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.gate import lfs
from kernelwatch.gate.repository import Repository

_LONGEST_POINTER = 1024
_POINTER = re.compile(r"^(\w+) blob \d+\nversion https://.*\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\s+size (\d+)", re.M)


def large_files(source: Repository, commits: Sequence[str], contents: Sequence[str]) -> dict[str, bytes]:
    """By path in a git folder. `contents` has the commits' objects, as `git rev-list` lists them."""
    if "filter=lfs" not in _cat(source, "--batch", (line for line in contents if line.endswith(".gitattributes"))):
        return {}
    sizes = map(str.split, _cat(source, "--batch-check", contents).splitlines())
    small = (name for name, kind, size in sizes if kind == "blob" and int(size) <= _LONGEST_POINTER)
    waiting = {
        blob: lfs.Pointer(oid, int(size)) for blob, oid, size in _POINTER.findall(_cat(source, "--batch", small))
    }
    found: dict[str, bytes] = {}
    # git-lfs fetches by commit.
    for commit in commits:
        if not waiting:
            break
        blobs = {line.split()[2] for line in source.git("ls-tree", "-r", commit).splitlines()}
        if pointers := {blob: waiting.pop(blob) for blob in blobs & waiting.keys()}:
            found |= _data(source, commit, pointers)
    return dict(sorted(found.items()))


def _data(source: Repository, commit: str, pointers: dict[str, lfs.Pointer]) -> dict[str, bytes]:
    with TemporaryDirectory() as scratch:
        for name in pointers:
            Path(scratch, name).touch()
        had = pointers.keys() - lfs.fill(source, commit, pointers, Path(scratch)).keys()
        return {str(pointers[name].path_in(Path("lfs"))): Path(scratch, name).read_bytes() for name in had}


def _cat(source: Repository, option: str, objects: Iterable[str]) -> str:
    names = "".join(f"{line.partition(' ')[0]}\n" for line in objects)
    return source.git("cat-file", option, stdin=os.fsencode(names))
