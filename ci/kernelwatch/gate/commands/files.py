"""What the files that a command names say of it, without being run."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kernelwatch.command import Command
from kernelwatch.harnesses.names import module_name

_SUITE_NAME = re.compile(
    r"(?i)(micro)?bench(es|marks?)?([_.-].*)?|.*[_-]bench(marks?)?(\..*)?|tests?([_.].*)?|conftest\.py"
)
DOCUMENTS = (".md", ".rst", ".png", ".svg", ".pdf", ".html")
_DATA = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".csv", ".tsv", ".txt")
_HARNESS = re.compile(
    rb"do_bench|perf_report|utils(\.| import )benchmark|KERNELWATCH_ROWS|libbenchmark|benchmark_list_tests"
)
_NVBENCH = re.compile(rb"N7nvbench|libnvbench|^\s*(import|from) cuda(\.| import )bench\b", re.MULTILINE)
_TORCH = re.compile(rb"^\s*(import|from) (torch|triton)\b", re.MULTILINE)
_IMPORT = re.compile(rb"^\s*(?:import|from) \.?(\w+)", re.MULTILINE)
_COMPILED = (b"\x7fELF", b"!<ar")
_MOST_BYTES = 1 << 30


def is_compiled(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return content.read(4) in _COMPILED


def is_suite_file(name: str, named: Sequence[str]) -> bool:
    """Whether a file says what is measured, as far as its name tells, rather than being the code under test."""
    path = PurePosixPath(name)
    if name in named:
        return True
    marked = next((at for at, part in enumerate(path.parts) if _SUITE_NAME.fullmatch(part)), None)
    if marked is None or path.suffix in DOCUMENTS:
        return False
    folder = PurePosixPath(*path.parts[: marked + 1])
    if any(PurePosixPath(one).is_relative_to(folder) or path.is_relative_to(one) for one in named):
        return True
    # A compiled benchmark is named by its binary, and a bare `pytest` by nothing.
    return "bench" in folder.name.lower() and not any(one.endswith(".py") for one in named)


def has_harness(command: Command, files: Sequence[Path]) -> bool:
    return command.runs_pytest or is_nvbench(files) or _mention([*files, *helpers_of(files)], _HARNESS)


def is_nvbench(files: Sequence[Path]) -> bool:
    return _mention(files, _NVBENCH)


def waits_for_gpu(files: Sequence[Path]) -> bool:
    """Whether the command stops by itself before it uses the GPU, as one does that times with torch."""
    return _mention(scripts_in(files), _TORCH) and not is_nvbench(files)


def scripts_in(files: Sequence[Path]) -> list[Path]:
    """A folder stands for its Python files."""
    return [script for file in files for script in (file.rglob("*.py") if file.is_dir() else [file])]


def data_of(files: Sequence[Path], names: Sequence[str]) -> list[str]:
    """Those of `names` that are data, such as a list of sizes, and that these scripts mention."""
    scripts = scripts_in(files)
    data = (path for path in map(PurePosixPath, names) if path.suffix in _DATA)
    return [str(one) for one in data if _mention(scripts, re.compile(rb"\b%b\b" % re.escape(os.fsencode(one.name))))]


def suite_of(command: Command, named: Sequence[str]) -> str:
    """How the names of its series are expected to start. Empty if that is not known."""
    scripts = [name for name in named if name.endswith(".py")]
    return command.name or (module_name(scripts[0]) if len(scripts) == len(named) == 1 else "")


def helpers_of(files: Sequence[Path]) -> Iterator[Path]:
    """The modules beside these scripts that they import."""
    for script in (file for file in files if file.suffix == ".py" and file.is_file()):
        for name in _IMPORT.findall(script.read_bytes()):
            if (helper := script.with_name(f"{name.decode()}.py")).is_file():
                yield helper


def _mention(files: Sequence[Path], pattern: re.Pattern[bytes]) -> bool:
    readable = (file for file in files if file.is_file() and file.stat().st_size < _MOST_BYTES)
    programs = (file for file in readable if file.suffix in (".py", ".sh") or os.access(file, os.X_OK))
    return any(pattern.search(file.read_bytes()) for file in programs)
