"""What a revision asks of its environment, from every file in which a project may say so."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import json5
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelwatch.gate.git import Revision, read_file, top_of
from kernelwatch.gate.packages.asks import Ask
from kernelwatch.gate.packages.installed import Inventory
from kernelwatch.gate.packages.other_tools import of_conda, of_locked, of_pixi, pixi_features
from kernelwatch.gate.packages.pip_lines import PipReader, table_in
from kernelwatch.gate.packages.pyproject import FOR_OTHER_WORK, of_groups, of_pyproject
from kernelwatch.gate.packages.runner_steps import read_steps
from kernelwatch.gate.packages.setup_files import of_setup, unread_versions
from kernelwatch.git_command import ask_git, git
from kernelwatch.project import Project

STEPS = re.compile(r"\.git(hub|ea)/(actions/kernelwatch/action|workflows/[^/]+)\.ya?ml")
_REQUIREMENTS = re.compile(r"(.*/)?((requirements|constraints)/.+|[^/]*(requirements|constraints)[^/]*)\.txt")
_LOCK = re.compile(r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml")
_CONDA = re.compile(r".*(environment|conda).*\.ya?ml")
_HOLDS_REQUIREMENTS = re.compile(r"requirements|constraints|\.?ci|tests?|.*bench.*|perf.*")
_WITH_UNTRACKED = ("--cached", "--others", "--exclude-standard")


@dataclass
class Declared:
    asks: list[Ask] = field(default_factory=list)
    others: dict[str, list[str]] = field(default_factory=dict)
    """By file, what it sets up that pip cannot give one side alone."""

    def of(self, name: str) -> list[Ask]:
        return [ask for ask in self.asks if ask.name == name]


def read_declared(
    project: Project, revision: Revision, local: Callable[[str], tuple[str, str]], inventory: Callable[[], Inventory]
) -> Declared:
    """The last two are as a `PipReader` takes them."""
    top = top_of(project.repo)
    read = file_reader(top, revision)
    root, config = (os.path.relpath(path, top) for path in (project.root, project.config.resolve()))
    reader, found = PipReader(read, root, local, inventory), Declared()
    homes = {".", root, posixpath.dirname(config) or "."}
    for name in _files(top, revision, {home for home in homes if not home.startswith("..")}):
        like, base, is_at_root = Ask(Requirement("any"), name), posixpath.basename(name), _folder(name) == root
        if STEPS.fullmatch(name):
            _add_steps(found, reader, replace(like, is_binding=True))
        elif _REQUIREMENTS.fullmatch(name) and not FOR_OTHER_WORK.search(os.path.relpath(name, root)):
            is_usual = is_at_root and base in ("requirements.txt", "constraints.txt")
            is_constraint = "constraints" in name
            family = "constraints" if is_constraint else "requirements"
            like = replace(like, is_binding=is_usual, is_constraint=is_constraint, family=family)
            found.asks += reader.file(name, like)
        elif base == "pyproject.toml" and is_at_root:
            found.asks += of_pyproject(reader, like)
        elif base in ("setup.py", "setup.cfg") and is_at_root:
            found.asks += reader.listed(list(of_setup(base, read(name))), like)
            found.others[name] = unread_versions(read(name)) if base == "setup.py" else []
        elif base == "pixi.toml":
            found.asks += reader.listed(list(of_pixi(reader.toml(name))), like)
            found.asks += of_groups(reader, pixi_features(reader.toml(name)), like)
        elif _LOCK.fullmatch(base):
            found.asks += _of_lock(reader, like)
        elif _CONDA.fullmatch(base):
            _add_conda(found, reader, replace(like, family="conda"))
        elif name == config:
            found.asks += reader.listed(list(_of_matrix(read(name))), like)
    # Every revision is measured by the working tree's kernelwatch, and with its own code.
    own = {"kernelwatch", canonicalize_name(str(table_in(reader.project(root), "project").get("name")))}
    found.asks = [ask for ask in dict.fromkeys(found.asks) if ask.name not in own]
    return found


def file_reader(top: Path, revision: Revision) -> Callable[[str], str]:
    """Gives a file's text by its path in the repository. One outside it is empty."""
    return cache(lambda name: "" if name.startswith(("..", "/")) else read_file(top / name, revision, top))


def step_files(top: Path, revision: Revision) -> list[str]:
    """The setup action and the workflows."""
    return list(filter(STEPS.fullmatch, _files(top, revision, set())))


def _folder(name: str) -> str:
    return posixpath.dirname(name) or "."


def _files(top: Path, revision: Revision, homes: set[str]) -> list[str]:
    """Those in the `homes`, and lists in their folders for requirements or benchmarks. An example's do not count."""
    listing = ["ls-tree", "-r", "--name-only", revision.commit] if revision.commit else ["ls-files", *_WITH_UNTRACKED]
    names = git(top, listing[0], "-z", *listing[1:]).split("\0")[:-1]

    def is_read(name: str) -> bool:
        if _folder(name) in homes or STEPS.fullmatch(name):
            return True
        if not name.endswith(".txt"):
            return False
        firsts = (posixpath.relpath(name, home).partition("/")[0] for home in homes)
        return any(map(_HOLDS_REQUIREMENTS.fullmatch, firsts))

    return sorted(set(filter(is_read, names)))


def _add_steps(found: Declared, reader: PipReader, like: Ask) -> None:
    text = reader.read(like.source)
    if "kernelwatch" in like.source + text:
        steps, reader.unread = read_steps(text), []
        found.asks += (ask for words in steps.installs for ask in reader.arguments(words, like))
        found.others[like.source] = [*steps.others, *(word for word in reader.unread if "kernelwatch" not in word)]


def _of_lock(reader: PipReader, like: Ask) -> list[Ask]:
    document, asks = reader.toml(like.source), []
    for entry in (one for one in document.get("package") or document.get("packages") or () if isinstance(one, dict)):
        source = table_in(entry, "source")
        index = source.get("registry") or (source.get("type") == "legacy" and source.get("url")) or entry.get("index")
        options = ("--index-url", str(index)) if index and "//pypi.org/" not in str(index) else ()
        asks += reader.listed([of_locked(entry)], replace(like, options=options, is_constraint=True))
    return asks


def _add_conda(found: Declared, reader: PipReader, like: Ask) -> None:
    document = None
    with suppress(yaml.YAMLError, RecursionError):
        document = yaml.load(reader.read(like.source), yaml.BaseLoader)
    others = found.others.setdefault(like.source, [])
    for entry in document.get("dependencies") or () if isinstance(document, dict) else ():
        if isinstance(entry, dict):
            found.asks += reader.listed(entry.get("pip"), like)
        elif text := of_conda(str(entry)):
            found.asks += reader.listed([text], like)
        else:
            others.append(str(entry))


def _of_matrix(text: str) -> Iterator[str]:
    """The packages of which asv's matrix has one version, for an environment that asv does not make."""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        matrix = json5.loads(text).get("matrix") or {}
        for name, versions in matrix.get("req", matrix).items():
            only = versions[0] if isinstance(versions, list) and len(versions) == 1 else versions
            if only and isinstance(only, str):
                yield f"{name.removeprefix('pip+')}=={only}"


def imported_modules(top: Path, revision: Revision) -> set[str]:
    """With room to spare: every word of a line that imports something, in any of its Python files."""
    search = "grep", "-hI", "--no-color", "-e", "import", revision.commit or "--untracked", "--", "*.py", "*.pyx"
    return set(re.findall(r"\w+", ask_git(top, "--no-literal-pathspecs", *search)))
