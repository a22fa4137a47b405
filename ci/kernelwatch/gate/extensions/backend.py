"""Runs a package's own build in a scratch folder, with no isolation and no index, and notes what it did."""

import json
import os
import re
import shutil
import signal
import subprocess
import textwrap
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import kernelwatch
from kernelwatch.gate.extensions.ccache import ccache_variables
from kernelwatch.gate.extensions.detect import Package
from kernelwatch.gate.extensions.inputs import Tree
from kernelwatch.gate.extensions.job import BuildFailure, Job
from kernelwatch.gate.extensions.toolchain import build_variables
from kernelwatch.gate.extensions.watch import count_opens
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.workspace import cleaning_up
from kernelwatch.git_command import HOOK_VARIABLES, ask_git
from kernelwatch.portable.children import PACKAGES_VARIABLE, PATH_VARIABLE, REPORTS_VARIABLE
from kernelwatch.portable.origin import project_packages

BINARY = re.compile(r".*\.(o|a|so[.\d]*|cubin|fatbin)")
_MINUTE, _YEAR = 60, 365 * 24 * 3600
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_DISTRIBUTION = re.compile(r"No matching distribution found for (\S+)")
_CAUSES = (
    re.compile(r"^.*\S: (?:fatal |catastrophic )?error\b.*", re.MULTILINE),  # Of a compiler.
    re.compile(r"^CMake Error.*\n.*", re.MULTILINE),
)
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Outcome:
    tree: Path
    """The copy in which it ran."""
    built: Path
    """What installing the package would put in `site-packages`."""
    opens: Counter[str]
    modules: set[str]
    """The files of the modules that any of its Pythons imported."""
    commands: list[str]
    """The words of the commands that those ran."""
    asked: list[str]
    output: str


def run_backend(job: Job, package: Package, sources: Sequence[Path], tree: Tree, scratch: Path, key: str) -> Outcome:
    copy = scratch / "tree"
    _copy_for_build(job, tree, copy)
    folder, *own = (copy / path.relative_to(job.checkout) for path in (package.folder, *sources))
    request = {"backend": package.backend, "backend_path": package.backend_path, "scratch": str(scratch)}
    command = [job.python, "-m", "kernelwatch.portable.build_backend", json.dumps(request)]
    variables = _variables(job, scratch, own, key)
    log = scratch / "output"
    job.announce(f"building the extension; its output so far is in {log}")
    try:
        with count_opens(copy, tree.names) as opens:
            status = _run(command, folder, variables, log, job.timeout)
    finally:
        # The copy is gone when anyone reads this, and its names are those of the user's files.
        output = log.read_text(errors="replace")
        with job.log.open("a", errors="backslashreplace") as file:
            start = file.tell()
            file.write(output.replace(f"{copy}/", ""))
    if status:
        reason = _reason(status, output.replace(f"{copy}/", ""), package, job)
        raise BuildFailure(reason, read_from(job.log, start), timed_out=status == -signal.SIGALRM)
    asked = json.loads((scratch / "asked.json").read_text())
    return Outcome(copy, scratch / "built", opens, *_reports(scratch / "reports"), asked, output)


def _copy_for_build(job: Job, tree: Tree, copy: Path) -> None:
    shutil.copytree(job.checkout, copy, symlinks=True)
    # Builds go by files' times, and must take nothing that an earlier one left in the tree for up to date.
    recently = time.time() - _MINUTE
    for name in tree.names:
        changed = recently
        if BINARY.fullmatch(name):
            changed -= _YEAR
        elif name in job.untracked:
            changed = min(job.untracked[name], recently - _MINUTE)
        os.utime(copy / name, (changed, changed), follow_symlinks=False)
    # With a stale index, a `git describe --dirty` in the build would read every file.
    ask_git(copy, "update-index", "-q", "--refresh")


def _variables(job: Job, scratch: Path, sources: Sequence[Path], toolchain: str) -> dict[str, str]:
    variables = {name: value for name, value in build_variables(job).items() if name not in HOOK_VARIABLES}
    for name in ("harness", "reports", "tmp"):
        (scratch / name).mkdir()
    (scratch / "harness/kernelwatch").symlink_to(Path(kernelwatch.__file__).parent)
    # A build that imports its own package must get this revision's, not an installed one.
    own = [scratch / "harness/kernelwatch/portable/startup", scratch / "harness", *sources]
    path = os.pathsep.join(map(str, own))
    return {
        **variables,
        **ccache_variables(variables, scratch, toolchain),
        "PYTHONPATH": os.pathsep.join(filter(None, [path, variables.get("PYTHONPATH")])),
        PATH_VARIABLE: path,
        PACKAGES_VARIABLE: " ".join(project_packages(job.root, scratch)),
        REPORTS_VARIABLE: str(scratch / "reports"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(scratch / "tmp"),
        "SKBUILD_BUILD_DIR": str(scratch / "cmake"),
        # CMake then prints its commands.
        "VERBOSE": "1",
        # setuptools would download its `setup_requires`.
        "PIP_NO_INDEX": "1",
    }


def _run(command: list[str], folder: Path, variables: Mapping[str, str], log: Path, seconds: float) -> int:
    """Its exit status, or -SIGALRM if it took too long. No compiler outlives it, even if this process is killed."""
    with cleaning_up(Path(variables["TMPDIR"])) as mark, log.open("wb") as output:
        try:
            return subprocess.call(
                command,
                cwd=folder,
                env={**variables, mark: "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return -signal.SIGALRM


def _reports(folder: Path) -> tuple[set[str], list[str]]:
    modules, commands = set(), []
    for report in folder.glob("*.modules"):
        modules.update(os.fsdecode(report.read_bytes()).split("\0")[1::2])
    for line in (line for report in folder.glob("*.commands") for line in report.read_text().split()):
        commands += os.fsdecode(bytes.fromhex(line)).split("\0")[1:]
    return modules, commands


def _reason(status: int, output: str, package: Package, job: Job) -> str:
    if status == -signal.SIGALRM:
        return f"it took over {job.timeout:g} s, which is the install_timeout of asv.conf.json"
    lines = output.strip().splitlines() or [f"exit status {status}"]
    # Earlier in the output, a module may have been missed that the build can do without.
    if missing := _NO_MODULE.search("\n".join(lines[-20:])) or _NO_DISTRIBUTION.search(output):
        declared = f" (pyproject.toml requires {', '.join(package.requires)})" if package.requires else ""
        return f"it needs {missing[1]}, which {job.python} lacks; install it there{declared}"
    found = next(filter(None, (cause.search(output) for cause in _CAUSES)), None)
    # Between words, as a part of a secret would not be masked.
    return textwrap.shorten(found[0] if found else lines[-1], _LONGEST_REASON, break_on_hyphens=False)
