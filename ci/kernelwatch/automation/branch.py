"""The results branch: a git branch that holds asv's results folder.

A writer builds its commit on the tip and pushes without force, so the remote accepts it only if the tip is unchanged.
No local ref, index or working tree is touched, so a writer that is killed leaves nothing to repair.
"""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from tenacity import RetryCallState, RetryError, Retrying, TryAgain, retry_never, stop_after_attempt

from kernelwatch.automation.new_results import publishable_files
from kernelwatch.automation.origin import credentials
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import git
from kernelwatch.results.asv_file import Unreadable, parse_object
from kernelwatch.results.atomic import draft_in, sole_writer, write_if_changed
from kernelwatch.results.details import SUFFIX
from kernelwatch.results.folder import LISTING, MACHINE
from kernelwatch.results.register import (
    REGISTER,
    Register,
    description_texts,
    merged,
    parse_register,
    read_register,
    read_suite,
    suite_of,
)
from kernelwatch.results.stored import Format

BRANCH = "kernelwatch-results"
_RECORD = "kernelwatch.branch"
_MOST_PUSHES = 100
_MOST_REJECTIONS = 3
"""If this many pushes onto the same tip fail, no other writer is to blame: the remote itself refuses."""
_FILE_MODE = "100644"
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "kernelwatch"), ("EMAIL", "kernelwatch@invalid"))
}

Blobs = dict[str, str]
"""By path, the hash of a file's content."""


class _Record(msgspec.Struct):
    suite_time: int = 0
    """The time, in seconds, of the commit whose suite `benchmarks.json` lists."""


_FORMAT = Format("a results branch", 1, _Record)


class ResultsBranch:
    def __init__(self, repo: Path, name: str, token: str) -> None:
        self._repo, self._ref = repo, f"refs/heads/{name}"
        try:
            git(repo, "check-ref-format", self._ref)
        except KernelwatchError as error:
            raise KernelwatchError(f"{name!r} cannot be the name of a branch") from error
        self._variables = _IDENTITY | credentials(repo, token)

    def fetch_into(self, folder: Path) -> int:
        """Returns how many files were written. A result that is already there is left as it is."""
        tip = self._fetch_tip()
        if tip is None:
            return 0
        self._record(tip)
        theirs = self._files(tip)
        names = [name for name in theirs if name != _RECORD]
        names = [name for name in names if Path(name).name in (LISTING, MACHINE) or not (folder / name).exists()]
        with sole_writer(folder), self._index(tip) as index, draft_in(folder) as draft:
            joined = {}
            if register := merged(self._register(theirs), read_register(folder)):
                joined = description_texts(self._suite(theirs) or read_suite(folder), register)
            for name, text in joined.items():
                write_if_changed(folder / name, text)
            copy = "checkout-index", f"--prefix={draft.absolute()}/", "-z", "--stdin"
            git(self._repo, *copy, index=index, stdin=os.fsencode("".join(f"{name}\0" for name in names)))
            for name in (name for name in names if name not in joined):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(folder / name)
        return len(names)

    def publish(self, folder: Path, warn: Callable[[str], None]) -> int:
        """Adds the files in `folder`, and returns how many the branch lacked."""
        files = publishable_files(folder, warn)
        paths = os.fsencode("".join(f"{(folder / name).absolute()}\n" for name in files))
        hashes = git(self._repo, "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        ours = dict(zip(files, hashes, strict=True))
        head, committed = git(self._repo, "log", "-1", "--no-show-signature", "--format=%H %ct").split()
        # An old folder may be published from a new commit, but its suite is no newer than its results.
        suite_time = min(int(committed), max(files.values(), default=0))
        rejections: dict[str | None, list[KernelwatchError]] = defaultdict(list)

        def attempt() -> int:
            tip = self._fetch_tip()
            if len(rejections[tip]) == _MOST_REJECTIONS:
                raise KernelwatchError(f"{rejections[tip][-1]}; pushing needs the permission `contents: write`")
            record = self._record(tip) if tip else _Record()
            theirs, is_newest = self._files(tip), suite_time >= record.suite_time
            added = _additions(ours, theirs, is_newest) | self._joined_descriptions(ours, theirs, is_newest)
            added = {name: blob for name, blob in added.items() if theirs.get(name) != blob}
            if not added:
                return 0
            if self._suite(ours):
                record.suite_time = max(record.suite_time, suite_time)
            blob = self._blob(f"{_FORMAT.dumps(record)}\n")
            commit = self._commit(tip, added | {_RECORD: blob}, f"Add results from the run at {head[:12]}")
            try:
                self._git("push", "--quiet", "--no-verify", "origin", f"{commit}:{self._ref}")
            except KernelwatchError as error:
                rejections[tip].append(error)
                raise TryAgain from error
            return len(added)

        try:
            return Retrying(retry=retry_never, stop=stop_after_attempt(_MOST_PUSHES), wait=_random_wait)(attempt)
        except RetryError as error:
            message = f"other writers came first {_MOST_PUSHES} times; the results are still in {folder}"
            raise KernelwatchError(message) from error

    def _joined_descriptions(self, ours: Blobs, theirs: Blobs, is_newest: bool) -> Blobs:
        """Each writer knows only some of the recorded and imported benchmarks, and may know nothing of asv's suite."""
        register = merged(self._register(theirs), self._register(ours))
        if not register:
            return {}
        newer, older = (ours, theirs) if is_newest else (theirs, ours)
        texts = description_texts(self._suite(newer) or self._suite(older), register)
        return {name: self._blob(text) for name, text in texts.items()}

    def _register(self, files: Blobs) -> Register:
        if REGISTER not in files:
            return {}
        return parse_register(git(self._repo, "cat-file", "blob", files[REGISTER]), f"{REGISTER} of {self._ref}")

    def _suite(self, files: Blobs) -> dict[str, Any]:
        if LISTING not in files:
            return {}
        try:
            return suite_of(parse_object(os.fsencode(git(self._repo, "cat-file", "blob", files[LISTING]))))
        except Unreadable as reason:
            raise KernelwatchError(f"cannot read {LISTING} of {self._ref}: {reason}") from reason

    def _blob(self, text: str) -> str:
        return git(self._repo, "hash-object", "-w", "--stdin", stdin=text.encode())

    def _git(self, *arguments: str) -> str:
        return git(self._repo, *arguments, variables=self._variables)

    def _fetch_tip(self) -> str | None:
        """The remote branch's last commit, or None if there is no such branch yet."""
        listed = dict(line.split("\t")[::-1] for line in self._git("ls-remote", "origin", self._ref).splitlines())
        if self._ref in listed:
            objects_only = "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules", "--refmap="
            self._git("fetch", "--quiet", *objects_only, "origin", self._ref)
        return listed.get(self._ref)

    def _files(self, tip: str | None) -> Blobs:
        lines = git(self._repo, "ls-tree", "-r", "-z", "--full-tree", tip).split("\0")[:-1] if tip else []
        entries = (line.replace("\t", " ", 1).split(" ", 3) for line in lines)
        return {name: blob for mode, _, blob, name in entries if mode == _FILE_MODE}

    def _record(self, tip: str) -> _Record:
        """Raises for a branch that does not hold results, or holds them in a later format."""
        try:
            text = git(self._repo, "cat-file", "blob", f"{tip}:{_RECORD}")
        except KernelwatchError as error:
            raise KernelwatchError(f"{self._ref} is not {_FORMAT.title}: {error}") from error
        return _FORMAT.loads(text, self._ref)

    def _commit(self, tip: str | None, files: Blobs, message: str) -> str:
        with self._index(tip) as index:
            entries = os.fsencode("".join(f"{_FILE_MODE} {blob}\t{name}\0" for name, blob in files.items()))
            git(self._repo, "update-index", "-z", "--index-info", index=index, stdin=entries)
            tree = git(self._repo, "write-tree", index=index)
        parent = ["-p", tip] if tip else []
        return self._git("commit-tree", "--no-gpg-sign", *parent, "-m", message, tree)

    @contextmanager
    def _index(self, tip: str | None) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            git(self._repo, "read-tree", tip or "--empty", index=Path(scratch, "index"))
            yield Path(scratch, "index")


def _random_wait(state: RetryCallState) -> float:
    """Writers that collided must not come back in step."""
    return random.uniform(0, min(0.2 * state.attempt_number, 5))


def _additions(ours: Blobs, theirs: Mapping[str, str], is_newest: bool) -> Blobs:
    """The files to commit. A second result of a commit gets a longer name, as does its details file."""
    placed = {}
    for name, blob in ours.items():
        path = Path(name)
        if path.name in (LISTING, MACHINE, REGISTER):
            if is_newest or name not in theirs:
                placed[name] = blob
            continue
        result = str(path.with_suffix(".json")) if path.suffix == SUFFIX else name
        if theirs.get(result, ours[result]) != ours[result]:
            path = path.with_stem(f"{path.stem}-{ours[result][:12]}")
        if str(path) not in theirs:
            placed[str(path)] = blob
    return placed
