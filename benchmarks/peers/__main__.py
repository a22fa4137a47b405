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
from .rival import CASES, Ready, Rival

WORKLOADS = """
    square bias_gelu decode_silu deep mm_plus_mm odd pad cat3 resize_chunks maxpool rope
    scale softmax_temp vocab_softmax clip_norm layernorm column_sum
"""
_MODELS = [name for name in CASES if name.endswith(("_inference", "_training"))]
PARTS = {
    "workloads": WORKLOADS.split(),
    "others": [name for name in CASES if name not in (*WORKLOADS.split(), *_MODELS)],
    "models": [*_MODELS, *gpt2.NAMES],
    "host": ["one_op", "many_kernels"],
}
_DEFAULTS = ["solder", "eager", "inductor"]
_MODES = {"workloads": "max-autotune-no-cudagraphs", "host": "reduce-overhead"}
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
    def has_own_faults(self) -> bool:
        ours = {label for label in self.labels if label.startswith("solder")}
        return any(ours - set(seconds) for seconds in self.rows.values())

    def speedups(self, row: str) -> list[float | None]:
        """Each of solder's modes against the best of Inductor's default and the same mode."""
        seconds = self.rows[row]
        found = []
        for ours in (label for label in self.labels if label.startswith("solder")):
            theirs = [seconds[label] for label in ("inductor", ours.replace("solder", "inductor")) if label in seconds]
            found.append(min(theirs) / seconds[ours] if theirs and ours in seconds else None)
        return found


@contextmanager
def rivals(labels: Sequence[str]) -> Iterator[list[Rival]]:
    with ExitStack() as stack:
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-", ignore_cleanup_errors=True)))
        started = [stack.enter_context(closing(Rival(label, caches / str(n)))) for n, label in enumerate(labels)]
        for rival in started:
            rival.receive()
        yield started


def take_turns(field: Sequence[Rival], kind: str) -> dict[str, float]:
    samples: dict[str, list[float]] = {rival.label: [] for rival in field}
    for _ in range(_ROUNDS):
        for rival in random.sample(field, len(field)):
            if isinstance(sample := rival.ask("sample", kind), Exception):
                raise SystemExit(f"{rival.label} failed while it was timed: {sample}")
            samples[rival.label].append(sample)
    return {label: statistics.median(values) for label, values in samples.items()}


def measure(part: str, names: Sequence[str], device: str) -> Table:
    mode = _MODES.get(part) if device == "cuda" else None
    table = Table([*_DEFAULTS, *(f"{backend}:{mode}" for backend in ("solder", "inductor") if mode)])
    kinds = {"": "host" if part == "host" else "kernels"}
    kinds |= {", called from Python": "calls"} if part == "models" and device == "cuda" else {}
    work: dict[str, Ready] = {}
    with rivals(table.labels) as everyone:
        for name in names:
            print(f"{part}: {name}", file=sys.stderr, flush=True)
            answers = _prepare(everyone, part, name)
            table.faults += [f"{name}, {label}: {one}" for label, one in answers.items() if isinstance(one, Exception)]
            field = [rival for rival in everyone if not isinstance(answers[rival.label], Exception)]
            table.rows |= {name + suffix: take_turns(field, kind) for suffix, kind in kinds.items()}
            for label, ready in answers.items():
                if isinstance(ready, Ready):
                    work[name] = ready
                    if part != "models":
                        table.first_calls[label] = table.first_calls.get(label, 0) + ready.first_call
        ceilings = everyone[1].ask("ceilings", sorted({ready.dtype for ready in work.values()}))
    table.floors = {
        name: max(one.moved / ceilings["bytes"], one.flops / ceilings[one.dtype]) for name, one in work.items()
    }
    return table


def _prepare(everyone: Sequence[Rival], part: str, name: str) -> Mapping[str, object]:
    """One at a time, so that each compiles with the machine to itself. A model would take too long for that."""
    if part != "models":
        return {
            rival.label: rival.ask("prepare_host" if part == "host" else "prepare_case", name) for rival in everyone
        }
    for rival in everyone:
        rival.send("prepare_case", name)
    return {rival.label: rival.receive() for rival in everyone}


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
        best = min((time for label, time in seconds.items() if label.startswith("solder")), default=None)
        share = f"{table.floors[name] / best:.0%}" if best and name in table.floors else ""
        lines.append(line([name, *times, *map(ratio, table.speedups(name)), share]))
    columns = zip(*map(table.speedups, table.rows), strict=True)
    # A case that only a peer gets wrong is left out.
    known = ([] if table.has_own_faults else [value for value in column if value] for column in columns)
    means = [statistics.geometric_mean(values) if values else None for values in known]
    lines.append(line(["Geometric mean", *[""] * len(titles), *map(ratio, means), ""]))
    if first := table.first_calls:
        totals = ["" if label == "eager" else f"{first.get(label, 0):.1f}" for label in table.labels]
        pairs = [(label, label.replace("solder", "inductor")) for label in table.labels if label.startswith("solder")]
        gains = [first[theirs] / first[own] if not table.faults else None for own, theirs in pairs]
        lines.append(line(["Cold compile of all, seconds", *totals, *map(ratio, gains), ""]))
    return "\n".join([*lines, "", *(f"Failed: {fault}" for fault in table.faults)])


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{0 if seconds >= 1e-4 else 1 if seconds >= 1e-5 else 2}f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the cases whose name matches")
    settings, device, failed = parser.parse_args(arguments), active_device(), False
    if unknown := [part for part in settings.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    runnable = {
        name for names in PARTS.values() for name in names if name not in CASES or device in CASES[name].devices
    }
    chosen = {
        part: [*filter(settings.only.search, filter(runnable.__contains__, PARTS[part]))]
        for part in settings.parts or PARTS
    }
    if not any(chosen.values()):
        parser.error(f"no case matches {settings.only.pattern!r}")
    for part, names in chosen.items():
        if names:
            table = measure(part, names, device)
            print(render(part, table), flush=True)
            failed |= table.has_own_faults
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
