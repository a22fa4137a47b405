"""How to build a program that a command names, where the user has not said."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.command import Words

_CACHE = "CMakeCache.txt"
_OPTION = re.compile(r"^([\w.+-]+):(BOOL|STRING|PATH|FILEPATH|UNINITIALIZED)=(.+)$", re.MULTILINE)
_SOURCE = re.compile(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.+)$", re.MULTILINE)
_GENERATOR = re.compile(r"^CMAKE_GENERATOR:INTERNAL=(.+)$", re.MULTILINE)
_OF_THE_USER = re.compile(r"CMAKE_(BUILD_TYPE|PREFIX_PATH|TOOLCHAIN_FILE|\w+_(COMPILER|ARCHITECTURES|FLAGS))|\w+_DIR")


def implied_steps(program: Path, root: Path, top: Path) -> list[Words]:
    """To run in the project's `root`. `program` is where it lies, or would lie, in the working tree."""
    jobs = str(len(os.sched_getaffinity(0)))
    build = next((one for one in program.parents if one.is_relative_to(top) and (one / _CACHE).is_file()), None)
    if build:
        cache = (build / _CACHE).read_text(errors="replace")
        source = Path(match[1]) if (match := _SOURCE.search(cache)) and Path(match[1]).is_relative_to(top) else root
        options = [*(f"-G{name}" for name in _GENERATOR.findall(cache)), *_options(cache, top)]
    elif (root / "CMakeLists.txt").is_file() and program.parent != root and program.is_relative_to(root):
        build, source, options = root / program.relative_to(root).parts[0], root, ["-DCMAKE_BUILD_TYPE=Release"]
    else:
        has_makefile = any((root / name).is_file() for name in ("Makefile", "makefile", "GNUmakefile"))
        return [("make", f"--jobs={jobs}", os.path.relpath(program, root))] if has_makefile else []
    folder = os.path.relpath(build, root)
    configure = ("cmake", "-S", os.path.relpath(source, root), "-B", folder, *options)
    return [configure, ("cmake", "--build", folder, "--parallel", jobs)]


def _options(cache: str, top: Path) -> Iterator[str]:
    """As the user's own build was configured. The project's tuning values are left to each commit's own defaults."""
    for name, kind, value in _OPTION.findall(cache):
        is_switch = kind == "BOOL" and value.upper() in ("ON", "TRUE", "1") and re.search(r"(?i)bench|cuda|gpu", name)
        is_chosen = kind == "UNINITIALIZED" or is_switch or _OF_THE_USER.fullmatch(name)
        if is_chosen and str(top) not in value and not value.endswith("NOTFOUND"):
            yield f"-D{name}={value}"
