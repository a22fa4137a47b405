"""A small project with one change of each kind, at known commits, and with markup wherever a user can write text."""

import itertools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelwatch.fingerprint import Fingerprint, Kernel, Launch
from kernelwatch.results import details

# More runs on the GPU, and more series on the CPU, than one tile holds.
COMMITS = 70
GRID = [[str(size) for size in range(1, 71)], ["'f32'", "'f64'"]]
CONTENDERS = ["'solder'", "'eager'", "'inductor'"]
# The index of the commit at which each thing happens.
ACCEPTED, MARKED, UNDONE, REDONE, SLOWER, FASTER, UPGRADE, EDITED, BROKEN = 10, 18, 26, 34, 42, 50, 58, 30, 66

MARKUP = "<img src=x onerror=alert(1)><a href='javascript:alert(2)'>&amp;</a></script>"
MARKED_NAME = f"odd.time_{MARKUP}"
FORMULA = "=1+cmd|' /C calc'!A0"
SUBJECTS = {SLOWER: "Load one element at a time", MARKED: f"Escape {MARKUP} \x08]]>", FASTER: "Fuse the bias"}
COMMIT_URL = "https://forge.invalid/lab/commit/"
BYTES, FLOPS, PEAK_BYTES, PEAK_FLOPS = 120_000_000, 60_000_000, 3e12, 6e14


def steps(index, *changes):
    return float(np.prod([ratio for start, ratio in changes if index >= start]))


def gpu_levels(index):
    """Each benchmark's axes and values."""
    rows = {
        "kernels.track_softmax": ([CONTENDERS], [50e-6 * steps(index, (SLOWER, 1.2)), 180e-6, 90e-6]),
        "kernels.track_matmul": ([CONTENDERS], [2e-4 * steps(index, (FASTER, 0.5)), 2e-4, 1e-4]),
        "host.time_launch": ([], [1e-3 * steps(index, (UNDONE, 1.3), (REDONE, 1 / 1.3))]),
        "host.time_guard": ([], [2e-3 * steps(index, (ACCEPTED, 1.15))]),
        "host.time_compile": ([], [3 * steps(index, (UPGRADE, 1.4))]),
        "host.time_edited": ([], [1e-2 * steps(index, (EDITED, 2))]),
        "host.time_broken": ([], [None if index >= BROKEN else 0.5]),
        MARKED_NAME: ([[FORMULA, repr(MARKUP)]], [steps(index, (MARKED, 1.1)), 2.0]),
    }
    return rows | ({"host.time_forgotten": ([], [0.25])} if index < 60 else {})


def cpu_levels(index):
    return {"grid.time_sum": (GRID, [1e-4 * (1 + case) for case in range(len(GRID[0]) * len(GRID[1]))])}


def fingerprint(name, contender, index):
    narrow = name == "kernels.track_softmax" and contender == "'solder'" and index >= SLOWER
    source = f"def kernel(x):\n    # {MARKUP}\n    tl.load(x, width={1 if narrow else 4})\n"
    loads = (32,) * 4 if narrow else (128,)
    return Fingerprint((Launch(Kernel("fused", "triton", f"code {narrow}", source, 32, loads=loads), (8,), (128,)),))


@dataclass
class Lab:
    root: Path
    commits: list[str]

    @property
    def results(self):
        return self.root / "results"

    def short(self, index):
        return self.commits[index][:8]

    def measure(self, index):
        versions = {"triton": "3.7" if index >= UPGRADE else f"3.6{MARKUP}"}
        path = self._write_run("gpu-box", index, gpu_levels(index), versions)
        work = {"timer": "graph", "cached": False, "bytes": BYTES, "flops": FLOPS, "dtype": "bfloat16"}
        work |= {"peak_bytes": PEAK_BYTES, "peak_flops": PEAK_FLOPS}
        for name, contender in itertools.product(["kernels.track_softmax", "kernels.track_matmul"], CONTENDERS):
            entry = details.Details(**work, fingerprint=fingerprint(name, contender, index))
            details.record_details(path.with_suffix(details.SUFFIX), f"{name}({contender})", entry)
        if index % 5 == 4:
            self._write_run("cpu-box", index, cpu_levels(index), {})

    def _write_run(self, machine, index, levels, versions):
        noise = np.random.default_rng([index, len(levels)])
        rows = {}
        for name, (axes, values) in levels.items():
            version = "2" if name == "host.time_edited" and index >= EDITED else "1"
            rows[name] = [[value and value * (1 + noise.uniform(-0.002, 0.002)) for value in values], axes, version]
        document = {
            "version": 2,
            "commit_hash": self.commits[index],
            "env_name": "py3.11",
            "date": 1000 * date_of(index),
            "params": {"machine": machine, **versions},
            "result_columns": ["result", "params", "version"],
            "results": rows,
        }
        path = self.results / machine / f"{self.short(index)}-py3.11.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))
        return path


def date_of(index):
    return 1_750_000_000 + 86_400 * index


def new_lab(root, indexes=range(COMMITS)):
    root.mkdir()
    lab = Lab(root, _write_commits(root))
    settings = {"project": f"lab {MARKUP}", "repo": ".", "show_commit_url": COMMIT_URL}
    (root / "asv.conf.json").write_text(json.dumps(settings))
    (root / "kernelwatch-accepted.toml").write_text(
        f'version = 1\n[[accepted]]\nreason = "Checks strides too"\nafter = "{lab.commits[ACCEPTED - 1]}"\n'
        f'commit = "{lab.commits[ACCEPTED]}"\nup_to."host.time_guard" = "20%"\n'
    )
    for index in indexes:
        lab.measure(index)
    names = {"grid.time_sum": ["size", "dtype"], MARKED_NAME: [MARKUP]}
    listing = {
        name: {"unit": "seconds", "params": axes, "param_names": names.get(name, ["contender"] * len(axes))}
        for name, (axes, _) in (gpu_levels(0) | cpu_levels(0)).items()
    }
    listing[MARKED_NAME] |= {"unit": MARKUP, "code": MARKUP}
    (lab.results / "benchmarks.json").write_text(json.dumps(listing | {"version": 2}))
    return lab


def _write_commits(root):
    def git(*arguments, stream=None):
        return subprocess.run(["git", *arguments], cwd=root, input=stream, capture_output=True, check=True).stdout

    stream = b""
    for index in range(COMMITS):
        subject = SUBJECTS.get(index, f"Change number {index}").encode()
        stream += b"commit refs/heads/main\ncommitter test <test@example.invalid> %d +0000\n" % date_of(index)
        stream += b"data %d\n%s\n" % (len(subject), subject)
    git("init", "--quiet", "--initial-branch", "main")
    git("fast-import", "--quiet", stream=stream)
    return git("rev-list", "--reverse", "main").decode().split()
