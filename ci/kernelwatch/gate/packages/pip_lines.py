"""Reads what is given to pip: its arguments, and the requirements files and projects that they name."""

import posixpath
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelwatch.gate.packages.asks import Ask
from kernelwatch.gate.packages.installed import Inventory

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_KEPT_WITH_VALUE = (
    "--index-url",
    "--extra-index-url",
    "--find-links",
    "--trusted-host",
    "--only-binary",
    "--no-binary",
)
_KEPT = ("--pre", "--no-deps", "--no-index", "--no-build-isolation")
_OTHERS_WITH_VALUE = (
    *("--requirement", "--constraint", "--editable", "--group", "--hash", "--cache-dir", "--python", "--timeout"),
    *("--retries", "--progress-bar", "--upgrade-strategy", "--config-settings", "-C", "--index-strategy"),
)
_EXTRAS = re.compile(r"(.*?)(?:\[([\w\s,.-]*)\])?")
_WHEEL = re.compile(r"([^/]+?)-\d[^/]*\.(whl|tar\.gz|zip)")


@dataclass
class PipReader:
    read: Callable[[str], str]
    """A file's text by its path in the repository; empty if there is none."""
    root: str
    """The project's own folder."""
    local: Callable[[str], tuple[str, str]]
    """For another folder or file that is installed: its package's name if it is known, and its `content`."""
    inventory: Callable[[], Inventory]
    """Tells the name of a package that is given by its address alone."""
    unread: list[str] = field(default_factory=list)
    """Words that name a package in no way that is understood."""

    def arguments(self, words: Sequence[str], like: Ask, folder: str = ".", seen: tuple[str, ...] = ()) -> list[Ask]:
        """`like` has what all that is found shares. Files are named from `folder`."""
        pairs = list(_options(words))
        kept = [word for pair in pairs if pair[0] in (*_KEPT, *_KEPT_WITH_VALUE) for word in pair if word]
        like, asks = replace(like, options=(*like.options, *kept)), []
        for option, value in pairs:
            if option in ("--requirement", "--constraint"):
                inner = replace(like, is_constraint=like.is_constraint or option == "--constraint")
                asks += self.file(joined(folder, value), inner, seen)
            elif option == "--group":
                asks += self.listed(table_in(self.project(self.root), "dependency-groups").get(value), self._own(like))
            elif option in ("", "--editable"):
                asks += self._package(value, like)
        return asks

    def file(self, name: str, like: Ask, seen: tuple[str, ...] = ()) -> list[Ask]:
        """A requirements file."""
        words: list[str] = []
        for line in () if name in seen else lines_of(self.read(name)):
            with suppress(ValueError):
                words += shlex.split(line) if line.startswith("-") else [re.split(r"\s--", line)[0].strip()]
        return self.arguments(words, replace(like, source=name), posixpath.dirname(name), (*seen, name))

    def project(self, folder: str) -> dict[str, Any]:
        return self.toml(joined(folder, "pyproject.toml"))

    def toml(self, name: str) -> dict[str, Any]:
        """One that is broken is left for its own tool to refuse."""
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(self.read(name))
        return {}

    def listed(self, requirements: object, like: Ask) -> list[Ask]:
        asks = []
        for text in requirements if isinstance(requirements, list) else ():
            with suppress(InvalidRequirement):
                asks += [replace(like, requirement=Requirement(text))] if isinstance(text, str) else []
        return asks

    def _own(self, like: Ask) -> Ask:
        return replace(like, source=joined(self.root, "pyproject.toml"))

    def _package(self, text: str, like: Ask) -> list[Ask]:
        is_path = (
            text.startswith(".") or ("/" in text.partition(";")[0] and "://" not in text) or _WHEEL.fullmatch(text)
        )
        if is_path and not text.startswith(("/", "$")):
            return self._in_repository(text, like)
        if re.match(r"[\w+]+://", text):
            asks = self.listed([f"{self._name_at(text)} @ {text}"], replace(like, is_bare_address=True))
        else:
            asks = self.listed([text], like)
        self.unread += [] if asks else [text]
        return asks

    def _name_at(self, address: str) -> str:
        """That of what is installed from this repository or a fork of it, as `flash-attn` from `flash-attention`."""
        guess, packages = _name_in(address), self.inventory().packages
        if canonicalize_name(guess) in packages:
            return guess
        return next((name for name, one in packages.items() if one.commit and _name_in(one.url) == guess), guess)

    def _in_repository(self, text: str, like: Ask) -> list[Ask]:
        match = _EXTRAS.fullmatch(text)
        assert match is not None
        path, extras = posixpath.normpath(match[1]), re.findall(r"[\w.-]+", match[2] or "")
        declared = table_in(self.project(path), "project")
        if path in (self.root, "."):
            groups = [declared.get("dependencies"), *map(table_in(declared, "optional-dependencies").get, extras)]
            own = replace(like, source=joined(path, "pyproject.toml"))
            return [ask for group in groups for ask in self.listed(group, own)]
        installed_as, content = self.local(path)
        name = declared.get("name") or _name_in(path) or installed_as
        return self.listed([name], replace(like, path=f"./{path}", content=content))


def lines_of(text: str) -> list[str]:
    """Without comments, and joined where they are continued. pip and the shell agree in this."""
    whole = re.sub(r"\\\r?\n", " ", re.sub(r"(^|\s)#.*", r"\1", text))
    return [line.strip() for line in whole.splitlines() if line.strip()]


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each with its value. A package has no option."""
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            yield "", word
            continue
        option, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        option = _SHORT.get(option, option)
        yield option, value or (next(rest, "") if option in (*_KEPT_WITH_VALUE, *_OTHERS_WITH_VALUE) else "")


def _name_in(address: str) -> str:
    """pip would learn a repository's only by building it, but it is most often that of the package."""
    path = address.partition("#")[0]
    if found := re.search(r"[#&]egg=([\w.-]+)", address) or _WHEEL.fullmatch(posixpath.basename(path)):
        return found[1]
    if "://" not in path:
        return ""
    # A branch's name may have slashes.
    repository = posixpath.basename(unquote(urlsplit(path).path.partition("@")[0]).rstrip("/"))
    return "-".join(re.findall(r"[A-Za-z0-9]+", repository.removesuffix(".git")))


def table_in(document: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := document.get(key), dict) else {}


def joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
