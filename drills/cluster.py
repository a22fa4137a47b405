"""`make cluster`: how much faster four nodes record a history than one, with a benchmark that only waits.

python -m drills.cluster [--commits N] [--wait SECONDS]
"""

import os
import sys
import tempfile
from pathlib import Path

import typer

import kernelwatch
from drills.local_nodes import LocalNodes, local_nodes
from drills.scratch import BASE, Scratch

_NODES = 4
_LEAST_SPEEDUP = 3
_SCRIPT = """
import json, os, time

time.sleep({seconds})
with open(os.environ["KERNELWATCH_ROWS"], "w") as rows:
    json.dump({{"benchmark": "wait", "value": {number}, "unit": "bytes"}}, rows)
"""


def make_history(scratch: Scratch, commits: int, wait: float) -> None:
    scratch.git("init", "--quiet")
    scratch.tag(BASE)
    for number in range(1, commits + 1):
        (scratch.folder / "bench.py").write_text(_SCRIPT.format(seconds=wait, number=number))
        scratch.tag(f"commit{number}")


def record(scratch: Scratch, nodes: LocalNodes, machine: str, commits: int) -> float:
    """The seconds that the whole command takes. Each commit's result must be its own."""
    options = "--ray", nodes.address, "--machine", machine, "--replicates", "1"
    arguments = "record", f"{BASE}..HEAD", *options, "--", sys.executable, "bench.py"
    done, seconds = scratch.run("kernelwatch", *arguments, variables=nodes.variables)
    if done.returncode:
        raise SystemExit(done.stderr)
    table = kernelwatch.load(scratch.folder / ".asv/results")
    if table.loc[table["machine"] == machine, "value"].tolist() != list(range(1, commits + 1)):
        raise SystemExit(f"{machine} stored wrong results:\n{table}")
    print(f"{machine}: {seconds:.0f} s, at a load of {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores", flush=True)
    return seconds


def main(commits: int = 40, wait: float = 4) -> None:
    with tempfile.TemporaryDirectory(prefix="drills-") as folder, local_nodes() as nodes:
        scratch = Scratch(Path(folder))
        make_history(scratch, commits, wait)
        nodes.add("node1", gpus=1)
        alone = record(scratch, nodes, "1-node", commits)
        for number in range(2, _NODES + 1):
            nodes.add(f"node{number}", gpus=1)
        speedup = alone / record(scratch, nodes, f"{_NODES}-nodes", commits)
    print(f"{speedup:.2f} times as fast; at least {_LEAST_SPEEDUP} is wanted")
    raise typer.Exit(int(speedup < _LEAST_SPEEDUP))


if __name__ == "__main__":
    typer.run(main)
