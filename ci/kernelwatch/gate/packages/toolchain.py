"""Whether a change replaces what its runner is set up with. Both sides run on head's, so no timing shows the effect."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.gate.edits import listed_names
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.packages.declared import file_reader, step_files
from kernelwatch.gate.packages.pip_lines import lines_of
from kernelwatch.gate.packages.runner_steps import read_steps
from kernelwatch.project import Project

_PART = re.compile(
    r"cuda|cudnn|cublas|cutlass|nccl|nvcc|nvhpc|rocm|torch|triton|tensorrt|gcc|g\+\+|clang|llvm|python(?!3$)", re.I
)
_VERSION_FILE = re.compile(r"(\S+-version)-file (\S+-version)")
"""As in `python-version-file: .python-version`."""


def replaced_toolchain(project: Project, revisions: Mapping[str, Revision]) -> str:
    """Such as `python 3.11 with python 3.12`. Empty if head's runner has all that base's had, or one has no runner."""
    old, new = _toolchain(project, revisions["base"]), _toolchain(project, revisions["head"])
    if old is None or new is None:
        return ""
    gone, come = sorted(old - new), sorted(new - old)
    if not (gone or any(one.startswith("container ") for one in come)):
        return ""
    return " with ".join(listed_names(parts) if parts else "the runner's own" for parts in (gone, come))


def _toolchain(project: Project, revision: Revision) -> set[str] | None:
    top = top_of(project.repo)
    read = file_reader(top, revision)

    def with_file(line: str) -> str:
        found = _VERSION_FILE.fullmatch(line)
        return " ".join([found[1], *lines_of(read(posixpath.normpath(found[2])))]) if found else line

    files = [read_steps(read(name)) for name in step_files(top, revision)]
    parts = {part for steps in files for part in _parts(list(map(with_file, steps.of_the_gate)))}
    return parts if any(steps.runs_the_gate for steps in files) else None


def _parts(lines: Sequence[str]) -> Iterator[str]:
    """The container, and each version of an interpreter, a compiler or a GPU library."""
    for key, *values in filter(None, map(str.split, lines)):
        if key == "container":
            yield " ".join([key, *values])
        elif _PART.match(key) and values and all(value[0].isdigit() for value in values):
            # An action's input, as in `python-version: 3.12`.
            yield from (f"{key.removesuffix('-version')} {value}" for value in values)
        else:
            yield from (word for word in (key, *values) if _PART.search(word) and re.search(r"\d", word))
