"""Times `kernelwatch export` on a generated history of SciPy's size, against merely parsing its JSON.

python -m drills.reading    # takes a few minutes, and 2 GB in the temporary folder
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from drills.synthetic import Synthetic

MOST_TIMES_JSON = 3
MOST_BYTES = 3e9
_PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/*.json"):
    json.loads(path.read_bytes())
"""
_READ = """
import pathlib, sys, time
from kernelwatch.results.history import read_history
wall, cpu = time.perf_counter(), time.process_time()
read_history(pathlib.Path(sys.argv[1]), print)
print(f"read again after one new commit: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float


def run(*arguments: str | Path) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def measure(scratch: Path) -> bool:
    """Whether each export, with an empty cache, stays within the limits."""
    results, cache, history = scratch / "results", scratch / "cache", Synthetic()
    os.environ["KERNELWATCH_CACHE_DIR"] = str(cache)
    history.write(results)
    parse = run("-c", _PARSE, results)
    print(f"json: {parse.wall:.1f} s, {parse.cpu:.1f} s of CPU", flush=True)
    within = True
    for name in ("all.csv", "all.parquet"):
        shutil.rmtree(cache, ignore_errors=True)
        cost = run("-m", "kernelwatch", "export", results, "--out", scratch / name)
        ratios = f"{cost.wall / parse.wall:.2f}× the time, {cost.cpu / parse.cpu:.2f}× the CPU time"
        print(f"{name}: {ratios}, {cost.memory / 1e9:.2f} GB", flush=True)
        within &= cost.cpu <= MOST_TIMES_JSON * parse.cpu and cost.memory <= MOST_BYTES
    history.add_commit(results)
    run("-c", _READ, results)
    return within


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if measure(Path(folder)) else 1)
