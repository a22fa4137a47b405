"""What one line of a project's files asks of a package."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernelwatch.gate.packages.installed import Installed

_TORCH_INDEX = re.compile(r"/whl/(?:nightly/|test/)?(cpu|xpu|cu\d+|rocm[\d.]+)\b")
_BUILT_PER_DEVICE = ("torch", "torchvision", "torchaudio")
_UPPER_LIMITS = ("<", "<=", "==", "===", "~=", "!=")
_SHORTEST_HASH = 7


@dataclass(frozen=True)
class Ask:
    requirement: Requirement
    source: str
    """The file."""
    options: tuple[str, ...] = ()
    """pip's, such as its index."""
    is_binding: bool = False
    """Whether the file is known to be installed from. Another may be for other work, or out of use."""
    is_constraint: bool = False
    """Whether it only limits a package that something else asks for."""
    family: str = ""
    """The kind of its list, if a project may keep several of that kind and install one: for CUDA, say, or for ROCm."""
    is_bare_address: bool = False
    """Whether the file gives no name with the address, so that the name may be a guess."""
    path: str = ""
    """Of a package in the repository."""
    content: str = ""
    """Identifies what lies at `path`. Empty if that is as in the working tree."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def build(self) -> str:
        """Such as `cu128`, where the index decides it."""
        found = _TORCH_INDEX.search(" ".join(self.options))
        return found[1] if found and self.name in _BUILT_PER_DEVICE else ""

    @property
    def meaning(self) -> tuple[object, ...]:
        """Equal for two that differ only in spelling or place."""
        wanted = self.requirement
        address = _without_login(wanted.url or "")
        return (
            self.name,
            wanted.specifier,
            frozenset(wanted.extras),
            address,
            str(wanted.marker),
            self.build,
            self.content,
        )

    @property
    def upper_limits(self) -> set[str]:
        return {str(one) for one in self.requirement.specifier if one.operator in _UPPER_LIMITS}

    @property
    def is_exact(self) -> bool:
        is_pinned = any(re.fullmatch(r"===?[^*]+", limit) for limit in self.upper_limits)
        return is_pinned or bool(self.requirement.url or self.path)

    def is_met_by(self, installed: Installed | None) -> bool:
        if installed is None or self.content:
            return False
        if self.requirement.url:
            return _is_from(installed, self.requirement.url)
        is_of_the_build = not self.build or installed.version.partition("+")[2] == self.build
        return is_of_the_build and _allows(self.requirement.specifier, installed.version)

    def __str__(self) -> str:
        if self.requirement.url:
            return f"{self.name} @ {_without_login(self.requirement.url)}"
        return self.path or f"{self.name}{self.requirement.specifier}"


def can_all_be_met(asks: Iterable[Ask]) -> bool:
    """By some version, whether or not it exists. If any does, one at or just above a limit does."""
    asks = list(asks)
    if len({ask.requirement.url or ask.path for ask in asks if ask.requirement.url or ask.path}) > 1:
        return False
    limits = [one.version.removesuffix(".*") for ask in asks for one in ask.requirement.specifier]
    above = [f"{one}.0.0.1" for one in limits if re.fullmatch(r"[\d.]+", one)]
    return any(all(_allows(ask.requirement.specifier, one) for ask in asks) for one in ("0", *limits, *above))


def _allows(specifier: SpecifierSet, version: str) -> bool:
    with suppress(InvalidVersion):
        return specifier.contains(Version(version), prereleases=True)
    return not specifier


def _is_from(installed: Installed, url: str) -> bool:
    address = _without_login(url).partition("#")[0]
    if not installed.commit:
        return address == _without_login(installed.url)
    home = _without_login(installed.url).partition("://")[2].removesuffix(".git")
    place, _, revision = address.partition("://")[2].partition("@")
    is_that_commit = len(revision) >= _SHORTEST_HASH and installed.commit.startswith(revision)
    return place.removesuffix(".git") == home and (is_that_commit or revision == installed.revision)


def _without_login(url: str) -> str:
    return unquote(re.sub(r"(?<=://)(\$\{\w+:\+[^}]*\}|[^/]*@)", "", url))
