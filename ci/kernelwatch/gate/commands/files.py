"""What a command's words say of the repository's files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from kernelwatch.command import Command, Words
from kernelwatch.harnesses.names import module_name

_SUITE_NAME = re.compile(
    r"(?i)(micro)?bench(es|marks?)?([_.-].*)?|.*[_-]bench(marks?)?(\..*)?|tests?([_.].*)?|conftest\.py"
)
_DOCUMENTS = (".md", ".rst", ".png", ".svg", ".pdf", ".html")
_HARNESS = re.compile(
    rb"do_bench|perf_report|utils(\.| import )benchmark|KERNELWATCH_ROWS|libbenchmark|benchmark_list_tests"
)
_NVBENCH = re.compile(rb"N7nvbench|libnvbench|^\s*(import|from) cuda(\.| import )bench\b", re.MULTILINE)
_TORCH = re.compile(rb"^\s*(import|from) (torch|triton)\b", re.MULTILINE)
_IMPORT = re.compile(rb"^\s*(?:import|from) \.?(\w+)", re.MULTILINE)
_COMPILED = (b"\x7fELF", b"!<ar")
_MOST_BYTES = 1 << 30


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def is_compiled(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return content.read(4) in _COMPILED


def relocated(words: Words, top: Path, folder: Path) -> Words:
    """So that they mean the same in a copy of the repository: paths into it relative, and other paths absolute."""
    inside = re.compile(rf"(?<![\w./]){re.escape(str(top))}(?![\w.-])([^\s'\":;,]*)")

    def relative(match: re.Match[str]) -> str:
        path = Path(match[0])
        return match[0] if _is_elsewhere(path, top) else os.path.join(".", os.path.relpath(path, folder))

    def moved(word: str) -> str:
        path = Path(os.path.normpath(folder / word))
        if "/" in word and os.path.exists(path) and _is_elsewhere(path, top):
            return str(path)
        if os.path.isabs(word) and path.is_relative_to(top):
            return os.path.join(".", os.path.relpath(path, folder))
        return inside.sub(relative, word)

    return tuple(map(moved, words))


def in_copy(variables: Mapping[str, str], top: Path, copy: Path) -> dict[str, str]:
    """With the copy's folders for the working tree's. A PATH or LD_LIBRARY_PATH would lead both sides to one build."""

    def moved(path: str) -> str:
        if os.path.isabs(path) and Path(path).is_relative_to(top) and not _is_elsewhere(Path(path), top):
            counterpart = copy / Path(path).relative_to(top)
            return str(counterpart) if os.path.exists(counterpart) else path
        return path

    return {
        name: value if name.startswith("KERNELWATCH_") else os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in variables.items()
    }


def named_paths(command: Command, root: Path, top: Path) -> list[str]:
    """The files and folders of the tree at `top` that the command names, from `top`."""
    paths = (Path(os.path.normpath(root / command.folder / word)) for word in _path_like(command.words))
    found = (path for path in paths if os.path.exists(path) and path != top and not _is_elsewhere(path, top))
    return list(dict.fromkeys(path.relative_to(top).as_posix() for path in found))


def is_suite_file(name: str, named: Sequence[str]) -> bool:
    """Whether a file says what is measured, as far as its name tells, rather than being the code under test."""
    path = PurePosixPath(name)
    if name in named:
        return True
    marked = next((at for at, part in enumerate(path.parts) if _SUITE_NAME.fullmatch(part)), None)
    if marked is None or path.suffix in _DOCUMENTS:
        return False
    folder = PurePosixPath(*path.parts[: marked + 1])
    if any(PurePosixPath(one).is_relative_to(folder) or path.is_relative_to(one) for one in named):
        return True
    # A compiled benchmark is named by its binary, and a bare `pytest` by nothing.
    return "bench" in folder.name.lower() and not any(one.endswith(".py") for one in named)


def has_harness(command: Command, files: Sequence[Path]) -> bool:
    runs_pytest = any(os.path.basename(word) in ("pytest", "py.test") for word in command.words)
    return runs_pytest or is_nvbench(files) or _mention([*files, *_helpers(files)], _HARNESS)


def is_nvbench(files: Sequence[Path]) -> bool:
    return _mention(files, _NVBENCH)


def waits_for_gpu(files: Sequence[Path]) -> bool:
    """Whether the command stops by itself before it uses the GPU, as one does that times with torch."""
    scripts = [script for file in files for script in (file.rglob("*.py") if file.is_dir() else [file])]
    return _mention(scripts, _TORCH) and not is_nvbench(files)


def suite_of(command: Command, named: Sequence[str]) -> str:
    """How the names of its series are expected to start. Empty if that is not known."""
    scripts = [name for name in named if name.endswith(".py")]
    return command.name or (module_name(scripts[0]) if len(scripts) == len(named) == 1 else "")


def with_words(command: Command, top: Path, root: Path) -> Command:
    return replace(command, words=relocated(command.words, top, root / command.folder))


def _helpers(files: Sequence[Path]) -> Iterator[Path]:
    """The modules beside these scripts that they import."""
    for script in (file for file in files if file.suffix == ".py" and file.is_file()):
        for name in _IMPORT.findall(script.read_bytes()):
            yield script.with_name(f"{name.decode()}.py")


def _path_like(words: Words) -> Iterator[str]:
    for before, word in zip(("", *words), words, strict=False):
        if before == "-m":
            yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))
        elif before == "-c":
            yield from (part for part in re.split(r"[\s;&|<>'\"]+", word) if "/" in part or "." in part)
        elif before or "/" in word:
            yield word.rpartition("=")[2].partition("::")[0] if word.startswith("-") else word.partition("::")[0]


def _is_elsewhere(path: Path, top: Path) -> bool:
    """Outside the repository, or in an environment that happens to lie inside it."""
    folders = (folder for folder in (path, *path.parents) if folder.is_relative_to(top) and folder != top)
    return not path.is_relative_to(top) or any(os.path.isdir(one) and is_environment(one) for one in folders)


def _mention(files: Sequence[Path], pattern: re.Pattern[bytes]) -> bool:
    readable = (file for file in files if file.is_file() and file.stat().st_size < _MOST_BYTES)
    programs = (file for file in readable if file.suffix in (".py", ".sh") or os.access(file, os.X_OK))
    return any(pattern.search(file.read_bytes()) for file in programs)
