"""Writes that a reader sees whole or not at all."""

import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block ends without an error."""
    with draft_in(path.parent) as draft:
        yield draft
        draft.replace(path)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An unused path for a file or a folder, removed after the block. What a killed process left is removed too."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_drafts_once(folder.absolute())
    draft = folder / f".{secrets.token_hex(8)}.draft"
    with _locked(folder, fcntl.LOCK_SH):
        try:
            yield draft
        finally:
            _remove(draft)


def remove_drafts(folder: Path) -> None:
    """Removes the drafts that killed processes left. Does nothing while a live process has a draft in the folder."""
    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_alone, suppress(OSError):
        if is_alone:
            for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
                _remove(folder / name)


# A site has thousands of files in one folder, which must not be listed for each.
_remove_drafts_once = cache(remove_drafts)


def write_json(path: Path, document: Any) -> None:
    """Write strict JSON, which has no NaN."""
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_if_changed(path: Path, text: str) -> bool:
    with suppress(FileNotFoundError):
        if path.read_bytes() == text.encode():
            return False
    write_text(path, text)
    return True


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Waits for the folder's other writers. The lock is a file, as drafts take a lock on the folder itself."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".lock"
    while True:
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # The writer before this one has removed the file that this one waited on.
            if not os.fstat(file.fileno()).st_nlink:
                continue
            try:
                yield
            finally:
                path.unlink()
            return


@contextmanager
def _locked(folder: Path, kind: int) -> Iterator[bool]:
    """Yields whether the lock is held. Some network file systems cannot lock a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        is_held = False
        with suppress(OSError):
            fcntl.flock(descriptor, kind)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)
