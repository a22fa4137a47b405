"""A scratch repository of the compiler and its suites, in which changes are committed and gated."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from drills.changes import Edit
from kernelwatch.series import is_memory

ROOT = Path(__file__).parents[1]
OUT = Path(os.environ.get("DRILLS_OUT", ROOT / ".kernelwatch/drills")).absolute()
BASE = "base"


@dataclass(frozen=True)
class Outcome:
    status: int
    seconds: float
    to_verdict: float
    """The seconds before it went on to read hardware counters."""
    rows: dict[str, dict[str, Any]]
    """Those of times."""
    more_memory: list[str]

    def named(self, verdict: str) -> list[str]:
        return [name for name, row in self.rows.items() if row["verdict"] == verdict]


@dataclass(frozen=True)
class Scratch:
    folder: Path

    def commit(self, name: str, edits: Sequence[Edit]) -> str:
        """Apply the edits to base, and return the name as a tag."""
        self.git("checkout", "--quiet", "--detach", BASE)
        for edit in edits:
            path = self.folder / "compiler/solder" / edit.file
            path.write_text(edited(path.read_text(), edit))
        return self.tag(name)

    def gate(self, head: str, out: str, *options: str, variables: Mapping[str, str] = {}, base: str = BASE) -> Outcome:
        """What it prints is kept beside its report, with the time of each line."""
        command = [sys.executable, "-m", "kernelwatch", "gate", base, head, "--out", str(OUT / out), *options]
        started, env = time.monotonic(), {**os.environ, **variables}
        with subprocess.Popen(command, cwd=self.folder, env=env, stdout=PIPE, stderr=STDOUT, text=True) as gate:
            lines = [(time.monotonic() - started, line) for line in gate.stdout or ()]
        seconds, printed = time.monotonic() - started, "".join(f"{at:6.1f} {line}" for at, line in lines)
        if not (OUT / out / "verdict.json").exists():
            raise SystemExit(f"the gate could not run:\n{printed}")
        (OUT / f"{out}.log").write_text(printed)
        to_verdict = next((at for at, line in lines if "the timing is over" in line), seconds)
        rows = json.loads((OUT / out / "verdict.json").read_bytes())["benchmarks"]
        times = {row["benchmark"]: row for row in rows if not is_memory(row["benchmark"])}
        grown = [row["benchmark"] for row in rows if is_memory(row["benchmark"]) and row["blocks"]]
        return Outcome(gate.returncode, seconds, to_verdict, times, grown)

    def run(
        self, module: str, *arguments: str | Path, variables: Mapping[str, str] = {}
    ) -> tuple[subprocess.CompletedProcess[str], float]:
        started, command = time.monotonic(), [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env={**os.environ, **variables}, capture_output=True, text=True)
        return done, time.monotonic() - started

    def start(self) -> None:
        """From the working tree, so that a change to the compiler can be drilled before it is committed."""
        for name in ("compiler", "benchmarks"):
            shutil.copytree(ROOT / name, self.folder / name)
        for name in ("asv.conf.json", "pyproject.toml", ".gitignore"):
            shutil.copy(ROOT / name, self.folder)
        self.git("init", "--quiet")
        self.tag(BASE)

    def tag(self, name: str) -> str:
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--no-verify", "--no-gpg-sign", "--message", name)
        self.git("update-ref", f"refs/tags/{name}", "HEAD")
        return name

    def git(self, *arguments: str) -> None:
        identity = ["-c", "user.name=drills", "-c", "user.email=drills@example.invalid"]
        own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        subprocess.run(["git", *identity, *arguments], cwd=self.folder, env=own, check=True)


def edited(text: str, edit: Edit) -> str:
    if text.count(edit.old) != 1:
        raise SystemExit(f"a drill is out of date: {edit.file} does not hold this exactly once:\n{edit.old}")
    return text.replace(edit.old, edit.new)


def has_gpu() -> bool:
    import torch

    return torch.cuda.device_count() > 0


@contextmanager
def open_scratch() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="drills-") as folder:
        scratch = Scratch(Path(folder))
        scratch.start()
        yield scratch
