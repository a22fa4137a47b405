"""The files that are a repository's own: not ignored by git, and not vendored."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from kernelwatch.git_command import git
from kernelwatch.project import source_folder

TOP = PurePosixPath()
BENCHMARK_WORD = re.compile(r"bench|(?<![a-z])perf(ormance)?(?![a-z])", re.IGNORECASE)
_VENDORED = re.compile(
    r"\..+|_?(third|3rd)[-_]?party|_?vendor(ed)?|extern(als?)?|_?deps|submodules|subprojects|site-packages|node_modules",
    re.IGNORECASE,
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "CMakeCache.txt")
_LICENSE = re.compile(r"(LICEN[SC]E|COPYING)\b")
_PACKAGE_FILES = ("setup.py", "pyproject.toml")
_LARGEST_BYTES = 1 << 20


class Tree:
    """Paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.source = PurePosixPath(source_folder(root))
        listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
        names: dict[str, list[str]] = {}
        for name in sorted(set(filter(str.isprintable, listed)) - {""}):
            folder, _, base = name.rpartition("/")
            names.setdefault(folder, []).append(base)
        self._names = {PurePosixPath(folder): bases for folder, bases in names.items()}
        self.folders = {above for folder in self._names for above in (folder, *folder.parents)}
        foreign = set(filter(self._is_foreign, self.folders - {TOP}))
        self._own = [folder for folder in self._names if foreign.isdisjoint((folder, *folder.parents))]

    def own_files(self, *endings: str) -> Iterator[PurePosixPath]:
        for folder in self._own:
            yield from (folder / name for name in self._names[folder] if name.endswith(endings))

    def names_in(self, folder: PurePosixPath) -> list[str]:
        return self._names.get(folder, [])

    def has(self, path: PurePosixPath) -> bool:
        return path.name in self.names_in(path.parent)

    def text(self, path: PurePosixPath) -> str:
        """Empty for a link, for a file that is gone, and for one too large to have been written by hand."""
        full = os.path.join(self.root, path)
        if os.path.islink(full) or not os.path.isfile(full) or os.path.getsize(full) > _LARGEST_BYTES:
            return ""
        if not os.access(full, os.R_OK):
            return ""
        with open(full, encoding="utf-8-sig", errors="replace") as file:
            return file.read()

    @cached_property
    def benchmark_candidates(self) -> list[PurePosixPath]:
        """The Python files that speak of benchmarks or of timing. Only these are worth parsing."""
        found = []
        for path in self.own_files(".py"):
            text = self.text(path)
            if BENCHMARK_WORD.search(str(path)) or any(word in text for word in ("bench", "Bench", "perf_report")):
                found.append(path)
        return found

    def other_package(self, path: PurePosixPath) -> PurePosixPath | None:
        """The folder of the separately installed package that the file belongs to, if it does."""
        for folder in path.parents[:-1]:
            is_apart = not self.source.is_relative_to(folder) and not BENCHMARK_WORD.search(str(folder))
            if is_apart and any(self.has(folder / name) for name in _PACKAGE_FILES):
                return folder
        return None

    def _is_foreign(self, folder: PurePosixPath) -> bool:
        names = self.names_in(folder)
        if _VENDORED.fullmatch(folder.name) or any(name in _ENVIRONMENT_MARKS for name in names):
            return True
        # A copy of another project brings its license and its build files along.
        is_project = any(name in (*_PACKAGE_FILES, "CMakeLists.txt") for name in names)
        is_ours = self.source.is_relative_to(folder) or (len(folder.parts) == 1 and not self._top_is_project)
        return is_project and not is_ours and any(map(_LICENSE.match, names))

    @cached_property
    def _top_is_project(self) -> bool:
        return any(self.has(TOP / name) for name in (*_PACKAGE_FILES, "CMakeLists.txt"))
