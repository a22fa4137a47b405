"""Finds a repository that has the commit at which a submodule is pinned, and fetches that commit if none has."""

import hashlib
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.repository import NotFetched, Repository, as_url, reason_of
from kernelwatch.git_command import ask_git, git
from kernelwatch.portable.cache import cache_folder
from kernelwatch.results.atomic import sole_writer

MODE = "160000"
"""Of a submodule's entry in a tree."""


@dataclass(frozen=True)
class Submodule:
    parent: Repository
    path: str
    commit: str
    name: str
    settings: dict[str, str]
    """From `.gitmodules`."""

    def find(self) -> Repository | None:
        """Among the user's own. One that was moved or removed still has its git folder."""
        return next((one for one in self._candidates() if one.has(self.commit)), None)

    def fetch(self) -> Repository:
        """Into the cache, as the user's repository is not ours to change."""
        addresses, reason = self._addresses(), ".gitmodules has no address for it"
        caches = [Repository(cache_folder("submodules", _digest(one)), False, one) for one in addresses]
        if found := next((cache for cache in caches if cache.has(self.commit)), None):
            return found
        for cache in caches:
            try:
                _fetch(cache, self.commit)
                return cache
            except KernelwatchError as error:
                reason = reason_of(error)
        raise NotFetched(f"commit {self.commit[:8]} of the submodule {self.path}", reason)

    @property
    def is_turned_off(self) -> bool:
        """Whether git itself would leave it empty."""
        return self._setting("update") == "none"

    @property
    def is_empty_for_the_user(self) -> bool:
        """Whether the user's checkout has a place for it, and does without it."""
        if not self.parent.is_checked_out or (self.parent.folder / self.path / ".git").exists():
            return False
        return self.parent.ask("ls-files", "--stage", "--", self.path).startswith(MODE)

    def _setting(self, key: str) -> str:
        return self.parent.ask("config", f"submodule.{self.name}.{key}") or self.settings.get(key, "")

    def _candidates(self) -> Iterator[Repository]:
        parent = self.parent
        if parent.is_checked_out and (parent.folder / self.path / ".git").exists():
            yield Repository(parent.folder / self.path, is_checked_out=True)
        others = _declared(parent.folder).values() if parent.is_checked_out else ()
        for folder in parent.git_folders():
            for name in dict.fromkeys([self.name, *(settings["name"] for settings in others)]):
                if (folder / "modules" / name / "HEAD").is_file():
                    yield Repository(folder / "modules" / name, is_checked_out=False)

    def _addresses(self) -> list[str]:
        origin = next(iter(self.parent.remotes().values()), str(self.parent.folder))
        given = filter(None, [self._setting("url"), self.settings.get("url")])
        found = []
        for address in (_absolute(one, origin) for one in given):
            parts, home = urlsplit(as_url(address)), urlsplit(origin)
            # As a CI checkout does, which has a token and no key.
            if parts.scheme == "ssh" and home.scheme in ("https", "http") and parts.hostname == home.hostname:
                found.append(f"{home.scheme}://{home.netloc}{parts.path}")
            found.append(address)
        return list(dict.fromkeys(found))


def submodules_of(parent: Repository, pinned: dict[str, str], tree: Path) -> list[Submodule]:
    """`pinned` has the commits by path, and `tree` the revision's `.gitmodules`."""
    declared = _declared(tree) if pinned else {}
    settings = {path: declared.get(path, {"name": path}) for path in pinned}
    return [Submodule(parent, path, pinned[path], settings[path]["name"], settings[path]) for path in pinned]


def _declared(tree: Path) -> dict[str, dict[str, str]]:
    """The settings of each submodule, with its `name`, by its path."""
    by_name: dict[str, dict[str, str]] = {}
    for entry in ask_git(tree, "config", "-z", "--file", str(tree / ".gitmodules"), "--list").split("\0"):
        key, _, value = entry.partition("\n")
        name, _, setting = key.removeprefix("submodule.").rpartition(".")
        by_name.setdefault(name, {})[setting] = value
    return {settings["path"]: settings | {"name": name} for name, settings in by_name.items() if "path" in settings}


def _absolute(address: str, origin: str) -> str:
    """A relative address starts from that of the parent."""
    if not address.startswith(("./", "../")):
        return address
    path = urlsplit(origin).path if "://" in origin else origin.rpartition(":")[2]
    return origin.removesuffix(path) + posixpath.normpath(posixpath.join(path, address))


def _digest(address: str) -> str:
    return hashlib.sha256(os.fsencode(address)).hexdigest()[:16]


def _fetch(cache: Repository, commit: str) -> None:
    fetch, keep = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head"), f"refs/pinned/{commit}"
    with sole_writer(cache.folder):
        hashes = "sha1" if len(commit) == 40 else "sha256"
        git(cache.folder, "init", "--quiet", "--bare", "--template=", f"--object-format={hashes}")
        with suppress(KernelwatchError):
            cache.fetch(cache.address, *fetch, "--depth=1", "--", cache.address, f"{commit}:{keep}")
            return
        # Some servers give out only what a branch or a tag leads to.
        whole = ["--unshallow"] if (cache.folder / "shallow").exists() else []
        cache.fetch(
            cache.address, *fetch, *whole, "--", cache.address, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
        )
        if not cache.has(commit):
            raise KernelwatchError("git fetch: its server does not have that commit")
        cache.git("update-ref", keep, commit)
