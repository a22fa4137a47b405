"""What a command's copy of a revision holds beside the files that git tracks."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kernelwatch.gate.checkout import LeftOut, copy_tree, working_files
from kernelwatch.gate.commands.files import DOCUMENTS, is_compiled, is_suite_file
from kernelwatch.gate.commands.paths import spellings, within
from kernelwatch.gate.lfs import read_pointer
from kernelwatch.git_command import git
from kernelwatch.portable.origin import is_environment

_VERSION_FILE = re.compile(r"_{0,2}version_{0,2}\.py")
_OUTPUT_FOLDER = re.compile(r"(?i)(.*[_-])?(results?|out|outputs?|logs?|plots?|figures|reports?)")
_MOST_DATA_BYTES = 1 << 30
_MOST_CONFIGURATION_BYTES = 1 << 20


class WorkingTree:
    def __init__(self, top: Path) -> None:
        self._top = top

    def copy(self, commit: str | None, copy: Path) -> LeftOut:
        left_out = copy_tree(self._top, commit, copy, untracked_in=[])
        if commit is None:
            self._add(self._untracked, copy)
        return left_out

    def lend_scripts(self, named: Sequence[str], copy: Path) -> list[str]:
        """Give a revision those that a command names and it lacks, with their folder. Returns them."""
        known = [*self._tracked, *self._untracked]
        missing = (name for name in named if not os.path.lexists(copy / name))
        scripts = [name for name in missing if any(Path(one).is_relative_to(name) for one in known)]
        beside = known if scripts else [name for name in self._untracked if not name.endswith(".py")]
        self._add([one for one in beside if is_suite_file(one, named) or _lies_in(one, scripts)], copy)
        return scripts

    def lend_data(self, named: Sequence[str], copy: Path) -> None:
        """Of what git ignores: the data that is named, a version file, and empty folders for results.

        Code is never lent, as both sides would then run the same.
        """
        for name in (name for name in named if not os.path.lexists(copy / name)):
            path = self._top / name
            files = [one for one in path.rglob("*") if not one.is_dir()] if path.is_dir() else [path]
            if all(map(_is_data, files)) and sum(one.stat().st_size for one in files) <= _MOST_DATA_BYTES:
                copy_files({os.path.relpath(one, self._top): one.resolve() for one in files}, copy)
                if path.is_dir():
                    (copy / name).mkdir(parents=True, exist_ok=True)
        for name in self.left_out(copy):
            if _VERSION_FILE.fullmatch(Path(name).name):
                self._add([name], copy)
            elif _OUTPUT_FOLDER.fullmatch(Path(name).name) and (self._top / name).is_dir():
                (copy / name).mkdir()

    def turn_links(self, copy: Path) -> None:
        """A link into the working tree would let a script write there."""
        for link in filter(Path.is_symlink, list(copy.rglob("*"))):
            if (inner := within(link.readlink(), self._top)) is not None:
                link.unlink()
                link.symlink_to(os.path.relpath(copy / inner, link.parent))
                if (self._top / inner).is_dir():
                    (copy / inner).mkdir(parents=True, exist_ok=True)

    def turn_paths(self, copy: Path) -> None:
        """So would a path that a file spells out. Only data that is too large to lend is still read from there."""
        tops = [os.fsencode(top) for top in spellings(self._top)]
        spelled = re.compile(rb"(?<![\w./-])(?:%b)(/[^\s'\"{$]*)?(?![\w.-])" % b"|".join(map(re.escape, tops)))

        def turned(match: re.Match[bytes]) -> bytes:
            if (inner := within(os.fsdecode(match[0]), self._top)) is None:
                return match[0]
            if (self._top / inner).exists():
                self.lend_data([str(inner)], copy)
                if not os.path.lexists(copy / inner):
                    return match[0]
            return os.fsencode(copy) + (match[1] or b"")

        for file in filter(_may_configure, list(copy.rglob("*"))):
            text = file.read_bytes()
            if any(top in text for top in tops) and b"\0" not in text:
                file.write_bytes(spelled.sub(turned, text))

    def left_out(self, copy: Path) -> list[str]:
        """The files and folders that the working tree has and the copy lacks, where it has their parent."""
        names = git(self._top, "ls-files", "-z", "--others", "--directory").split("\0")
        paths = (Path(name) for name in names if name)
        return [str(path) for path in paths if (copy / path).parent.is_dir() and not os.path.lexists(copy / path)]

    def _add(self, names: Sequence[str], copy: Path) -> None:
        copy_files({name: self._top / name for name in names if not os.path.lexists(copy / name)}, copy)

    @cached_property
    def _tracked(self) -> list[str]:
        return working_files(self._top, ["."], untracked=False)

    @cached_property
    def _untracked(self) -> list[str]:
        """Without what was built, which a build would take to be up to date, or would even go on with in place."""
        top = self._top
        names = set(working_files(top, ["."])) - set(self._tracked)
        folders = {folder for name in names for folder in Path(name).parents if folder.name}
        made = {one for one in folders if (top / one / "CMakeCache.txt").exists() or is_environment(top / one)}
        return sorted(name for name in names if made.isdisjoint(Path(name).parents) and not is_compiled(top / name))


def copy_files(sources: Mapping[str, Path], copy: Path) -> None:
    for name, source in sources.items():
        if read_pointer(source):
            continue
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).unlink(missing_ok=True)
        shutil.copy(source, copy / name, follow_symlinks=False)


def _may_configure(file: Path) -> bool:
    is_own = file.is_file() and not file.is_symlink() and file.name != ".git"
    return is_own and file.suffix not in DOCUMENTS and file.stat().st_size <= _MOST_CONFIGURATION_BYTES


def _is_data(file: Path) -> bool:
    is_code = file.suffix in (".py", ".pyc", ".ptx") or os.access(file, os.X_OK) or is_compiled(file)
    return file.is_file() and not is_code


def _lies_in(name: str, folders: Sequence[str]) -> bool:
    return any(map(Path(name).is_relative_to, folders))
