"""Prints solder beside eager and Inductor, as Markdown. Results are checked, and contenders take turns."""

import argparse
import random
import re
import statistics
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.measure.machine import active_device

from . import gpt2
from .process import CASES, ContenderProcess, Ready

WORKLOADS = """
    square bias_gelu decode_silu deep mm_plus_mm odd pad cat3 resize_chunks maxpool rope
    scale softmax_temp vocab_softmax clip_norm layernorm column_sum
"""
_MODELS = [name for name in CASES if name.endswith(("_inference", "_training"))]
_TEMPLATE_SUITES = ("attention.", "quantised_matmuls.", "convolutions.")
_TEMPLATES = [name for name, case in CASES.items() if case.name.startswith(_TEMPLATE_SUITES)]
PARTS = {
    "workloads": WORKLOADS.split(),
    "others": [name for name in CASES if name not in (*WORKLOADS.split(), *_MODELS, *_TEMPLATES)],
    "templates": _TEMPLATES,
    "models": [*_MODELS, *gpt2.NAMES],
    "host": ["one_op", "many_kernels"],
}
_DEFAULTS = ["solder", "eager", "inductor"]
_MODES = {
    "workloads": "max-autotune-no-cudagraphs",
    "templates": "max-autotune-no-cudagraphs",
    "host": "reduce-overhead",
}
_ROUNDS = 15


@dataclass
class Table:
    """Seconds by row and contender. Only those that gave the right result are there."""

    labels: Sequence[str]
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    first_calls: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    @property
    def pairs(self) -> dict[str, str]:
        """From the label of each of solder's modes to that of Inductor in the same mode."""
        modes = [label.removeprefix("solder") for label in self.labels if label.startswith("solder")]
        return {f"solder{mode}": f"inductor{mode}" for mode in modes}

    @property
    def has_own_faults(self) -> bool:
        return any(ours not in seconds for seconds in self.rows.values() for ours in self.pairs)

    def speedups(self, row: str) -> list[float | None]:
        """Each of solder's modes against the best of Inductor's default and the same mode."""
        seconds = self.rows[row]
        found = []
        for ours, same_mode in self.pairs.items():
            theirs = [seconds[label] for label in ("inductor", same_mode) if label in seconds]
            found.append(min(theirs) / seconds[ours] if theirs and ours in seconds else None)
        return found


@contextmanager
def start_processes(labels: Sequence[str]) -> Iterator[list[ContenderProcess]]:
    with ExitStack() as stack:
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-", ignore_cleanup_errors=True)))
        started = [
            stack.enter_context(closing(ContenderProcess(label, caches / str(n)))) for n, label in enumerate(labels)
        ]
        for process in started:
            process.receive()
        yield started


def take_turns(processes: Sequence[ContenderProcess], kind: str) -> dict[str, float]:
    samples: dict[str, list[float]] = {process.label: [] for process in processes}
    for _ in range(_ROUNDS):
        for process in random.sample(processes, len(processes)):
            if isinstance(sample := process.ask("sample", kind), Exception):
                raise SystemExit(f"{process.label} failed while it was timed: {sample}")
            samples[process.label].append(sample)
    return {label: statistics.median(values) for label, values in samples.items()}


def measure(part: str, names: Sequence[str], device: str) -> Table:
    labels = list(_DEFAULTS)
    if device == "cuda" and part in _MODES:
        labels += [f"solder:{_MODES[part]}", f"inductor:{_MODES[part]}"]
    table = Table(labels)
    kinds = {"": "host" if part == "host" else "kernels"}  # By the suffix of the row's name.
    if part == "models" and device == "cuda":
        kinds[", called from Python"] = "calls"
    work: dict[str, Ready] = {}
    with start_processes(table.labels) as processes:
        for name in names:
            print(f"{part}: {name}", file=sys.stderr, flush=True)
            answers = _prepare(processes, part, name)
            table.faults += [f"{name}, {label}: {one}" for label, one in answers.items() if isinstance(one, Exception)]
            working = [process for process in processes if not isinstance(answers[process.label], Exception)]
            table.rows |= {name + suffix: take_turns(working, kind) for suffix, kind in kinds.items()}
            for label, ready in answers.items():
                if isinstance(ready, Ready):
                    work[name] = ready
                    if part != "models":
                        table.first_calls[label] = table.first_calls.get(label, 0) + ready.first_call
        ceilings = processes[1].ask("ceilings", sorted({ready.dtype for ready in work.values()}))
    table.floors = {
        name: max(one.moved / ceilings["bytes"], one.flops / ceilings[one.dtype]) for name, one in work.items()
    }
    return table


def _prepare(processes: Sequence[ContenderProcess], part: str, name: str) -> Mapping[str, object]:
    """One at a time, so that each compiles with the machine to itself. A model would take too long for that."""
    if part != "models":
        request = "prepare_host" if part == "host" else "prepare_case"
        return {process.label: process.ask(request, name) for process in processes}
    for process in processes:
        process.send("prepare_case", name)
    return {process.label: process.receive() for process in processes}


def render(part: str, table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |".replace("  ", " ")

    def ratio(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    titles = [label.replace(":max-autotune-no-cudagraphs", " tuned").replace(":", " ") for label in table.labels]
    ours = [title for title in titles if title.startswith("solder")]
    head = [f"{part}, µs", *titles, *(f"Speed of {title}" for title in ours), "Share of floor"]
    lines = [line(head), "|---|" + "--:|" * (len(head) - 1)]
    for name, seconds in table.rows.items():
        times = [_microseconds(seconds[label]) if label in seconds else "failed" for label in table.labels]
        best = min((time for label, time in seconds.items() if label in table.pairs), default=None)
        share = f"{table.floors[name] / best:.0%}" if best and name in table.floors else ""
        lines.append(line([name, *times, *map(ratio, table.speedups(name)), share]))
    columns = zip(*map(table.speedups, table.rows), strict=True)
    # A case that only a peer gets wrong is left out.
    known = ([] if table.has_own_faults else [value for value in column if value] for column in columns)
    means = [statistics.geometric_mean(values) if values else None for values in known]
    lines.append(line(["Geometric mean", *[""] * len(titles), *map(ratio, means), ""]))
    if first := table.first_calls:
        totals = ["" if label == "eager" else f"{first.get(label, 0):.1f}" for label in table.labels]
        gains = [first[theirs] / first[own] if not table.faults else None for own, theirs in table.pairs.items()]
        lines.append(line(["Cold compile of all, seconds", *totals, *map(ratio, gains), ""]))
    return "\n".join([*lines, "", *(f"Failed: {fault}" for fault in table.faults)])


def _microseconds(seconds: float) -> str:
    if seconds >= 1e-4:
        return f"{seconds * 1e6:,.0f}"
    return f"{seconds * 1e6:.1f}" if seconds >= 1e-5 else f"{seconds * 1e6:.2f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the cases whose name matches")
    settings = parser.parse_args(arguments)
    device = active_device()
    if unknown := [part for part in settings.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    runnable = {
        name for names in PARTS.values() for name in names if name not in CASES or device in CASES[name].devices
    }
    chosen = {
        part: [name for name in PARTS[part] if name in runnable and settings.only.search(name)]
        for part in settings.parts or PARTS
    }
    if not any(chosen.values()):
        parser.error(f"no case matches {settings.only.pattern!r}")
    failed = False
    for part, names in chosen.items():
        if names:
            table = measure(part, names, device)
            print(render(part, table), flush=True)
            failed |= table.has_own_faults
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
