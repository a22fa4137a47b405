"""The branch that holds the results folder.

A writer builds its commit on the tip and pushes without force, so the remote accepts it only if nobody came between.
No local ref, index or working tree is touched, so a writer that is killed leaves nothing to repair.
"""

import base64
import json
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.automation.parcel import parcel_files
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.git_command import git
from kernelwatch.results.atomic import draft_in
from kernelwatch.results.details import SUFFIX
from kernelwatch.results.folder import LISTING, MACHINE

BRANCH = "kernelwatch-results"
VERSION = 1
_RECORD = "kernelwatch.branch"
_MOST_RACES = 100
_MOST_REFUSALS = 3
_FILE = "100644"
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "kernelwatch"), ("EMAIL", "kernelwatch@invalid"))
}

Blobs = dict[str, str]
"""By path, the hash of a file's content."""


class ResultsBranch:
    def __init__(self, repo: Path, name: str, token: str) -> None:
        self._repo, self._ref = repo, f"refs/heads/{name}"
        try:
            git(repo, "check-ref-format", self._ref)
        except KernelwatchError as error:
            raise KernelwatchError(f"{name!r} cannot be the name of a branch") from error
        self._variables = _IDENTITY | _credentials(git(repo, "remote", "get-url", "origin"), token)

    def fetch_into(self, folder: Path) -> int:
        """Returns how many files were written. A result that is already there is left as it is."""
        tip = self._tip()
        names = [name for name in self._files(tip) if name != _RECORD]
        names = [name for name in names if Path(name).name in (LISTING, MACHINE) or not (folder / name).exists()]
        if tip:
            self._suite_time(tip)
            folder.mkdir(parents=True, exist_ok=True)
            with self._index(tip) as index, draft_in(folder) as draft:
                copy = "checkout-index", f"--prefix={draft.absolute()}/", "-z", "--stdin"
                git(self._repo, *copy, index=index, stdin=os.fsencode("".join(f"{name}\0" for name in names)))
                for name in names:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).replace(folder / name)
        return len(names)

    def publish(self, folder: Path, warn: Callable[[str], None]) -> int:
        """Adds the files in `folder`, and returns how many the branch lacked."""
        files = parcel_files(folder, warn)
        paths = os.fsencode("".join(f"{(folder / name).absolute()}\n" for name in files))
        hashes = git(self._repo, "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        ours = dict(zip(files, hashes, strict=True))
        head, committed = git(self._repo, "log", "-1", "--no-show-signature", "--format=%H %ct").split()
        # An old folder's suite is no newer than its results, whoever publishes it.
        when = min(int(committed), max(files.values(), default=0))

        tip, refusals = self._tip(), 0
        for race in range(_MOST_RACES):
            suite_time = self._suite_time(tip)
            added = _additions(ours, self._files(tip), is_newest=when >= suite_time)
            if not added:
                return 0
            record = json.dumps({"version": VERSION, "suite_time": max(suite_time, when * (LISTING in ours))})
            noted = {_RECORD: git(self._repo, "hash-object", "-w", "--stdin", stdin=f"{record}\n".encode())}
            commit = self._commit(tip, added | noted, f"Add results from the run at {head[:12]}")
            try:
                self._git("push", "--quiet", "--no-verify", "origin", f"{commit}:{self._ref}")
                return len(added)
            except KernelwatchError as error:
                time.sleep(random.uniform(0, min(0.2 * (race + 1), 5)))
                tip, before = self._tip(), tip
                refusals = refusals + 1 if tip == before else 0
                if refusals == _MOST_REFUSALS:
                    raise KernelwatchError(f"{error}; pushing needs the permission `contents: write`") from error
        raise KernelwatchError(f"other writers came first {_MOST_RACES} times; the results are still in {folder}")

    def _git(self, *arguments: str) -> str:
        return git(self._repo, *arguments, variables=self._variables)

    def _tip(self) -> str | None:
        """The remote's, with its objects fetched. None if it has no such branch yet."""
        listed = dict(line.split("\t")[::-1] for line in self._git("ls-remote", "origin", self._ref).splitlines())
        if self._ref in listed:
            unrecorded = "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules", "--refmap="
            self._git("fetch", "--quiet", *unrecorded, "origin", self._ref)
        return listed.get(self._ref)

    def _files(self, tip: str | None) -> Blobs:
        lines = git(self._repo, "ls-tree", "-r", "-z", "--full-tree", tip).split("\0")[:-1] if tip else []
        entries = (line.replace("\t", " ", 1).split(" ", 3) for line in lines)
        return {name: blob for mode, _, blob, name in entries if mode == _FILE}

    def _suite_time(self, tip: str | None) -> int:
        """Of the commit whose suite `benchmarks.json` lists. It refuses a branch that is not for results."""
        if tip is None:
            return 0
        try:
            record = json.loads(git(self._repo, "cat-file", "blob", f"{tip}:{_RECORD}"))
            version, when = int(record["version"]), int(record.get("suite_time", 0))
        except (KernelwatchError, ValueError, LookupError, TypeError) as error:
            raise KernelwatchError(f"{self._ref} is not a branch of results: {one_line(error)}") from error
        if version > VERSION:
            raise KernelwatchError(f"{self._ref} has format version {version}; upgrade kernelwatch to use it")
        return when

    def _commit(self, tip: str | None, files: Blobs, message: str) -> str:
        with self._index(tip) as index:
            entries = os.fsencode("".join(f"{_FILE} {blob}\t{name}\0" for name, blob in files.items()))
            git(self._repo, "update-index", "-z", "--index-info", index=index, stdin=entries)
            tree = git(self._repo, "write-tree", index=index)
        return self._git("commit-tree", "--no-gpg-sign", *(("-p", tip) if tip else ()), "-m", message, tree)

    @contextmanager
    def _index(self, tip: str | None) -> Iterator[Path]:
        with TemporaryDirectory() as scratch:
            git(self._repo, "read-tree", tip or "--empty", index=Path(scratch, "index"))
            yield Path(scratch, "index")


def _additions(ours: Blobs, theirs: Mapping[str, str], is_newest: bool) -> Blobs:
    """A result never replaces another: a second one of a commit gets a longer name, and its side file with it."""
    placed = {}
    for name, blob in ours.items():
        path = Path(name)
        if path.name in (LISTING, MACHINE):
            if is_newest or name not in theirs:
                placed[name] = blob
            continue
        lead = str(path.with_suffix(".json")) if path.suffix == SUFFIX else name
        if theirs.get(lead, ours[lead]) != ours[lead]:
            path = path.with_stem(f"{path.stem}-{ours[lead][:12]}")
        if str(path) not in theirs:
            placed[str(path)] = blob
    return {name: blob for name, blob in placed.items() if theirs.get(name) != blob}


def _credentials(url: str, token: str) -> dict[str, str]:
    """Through the environment, so that the token is in no command line and no file."""
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    if token and url.startswith(("https://", "http://")):
        count = 0
        with suppress(ValueError):
            count = int(os.environ.get("GIT_CONFIG_COUNT", ""))
        header = f"Authorization: Basic {base64.b64encode(os.fsencode(f'x-access-token:{token}')).decode()}"
        # The empty value drops a header that the checkout may have left.
        for at, value in enumerate(["", header], count):
            variables |= {f"GIT_CONFIG_KEY_{at}": f"http.{url}.extraheader", f"GIT_CONFIG_VALUE_{at}": value}
        variables["GIT_CONFIG_COUNT"] = str(count + 2)
    return variables
