"""A seeded asv history in format 2, by default of SciPy's size: 1,400 files, 550 MB, 6 million values.

python -m drills.synthetic FOLDER [--commits N] [--machines N] [--cases N] [--seed N]
python -m drills.synthetic FOLDER --add    # one more commit; give the same sizes as before
"""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from numpy.typing import NDArray

_STATS = ["stats_ci_99_a", "stats_ci_99_b", "stats_q_25", "stats_q_75", "stats_number", "stats_repeat"]
_COLUMNS = ["result", "params", "version", "started_at", "duration", *_STATS, "samples", "profile"]
_MODULES = ["linalg", "sparse", "signal", "optimize", "spatial", "stats", "interpolate", "special", "fft", "cluster"]
_VERBS = ["solve", "construct", "multiply", "evaluate", "transform", "query"]
_AXES = {
    "size": ["10", "100", "1000", "10000", "100000", "1000000"],
    "dtype": ["'float32'", "'float64'", "'complex64'", "'complex128'"],
    "layout": ["'csr'", "'csc'", "'coo'", "'dia'", "'lil'"],
    "shape": ["(8, 8)", "(64, 64)", "(512, 16)"],
    "contiguous": ["True", "False"],
}
_PYTHONS = ["3.10", "3.11", "3.12", "3.13"]
"""Each machine upgrades through them, and each upgrade starts new series."""
_FIRST_DATE = 1_600_000_000_000
_DAY = 86_400_000


@dataclass(frozen=True)
class Size:
    commits: int = 700
    machines: int = 2
    cases: int = 4300
    """Parameter combinations in the suite."""
    seed: int = 0


SCIPY = Size()


class Step(NamedTuple):
    """From `commit_index` on, the values of `cases` are multiplied by `ratio`."""

    commit_index: int
    cases: slice
    ratio: float


@dataclass(frozen=True)
class _Benchmark:
    name: str
    axes: dict[str, list[str]]
    cases: slice
    present: range
    broken: range
    edited: int
    """The first commit of its second version, which does twice the work."""

    def version(self, index: int) -> str:
        return hashlib.sha256(f"{self.name} {index >= self.edited}".encode()).hexdigest()


class Synthetic:
    """A commit's files depend on the size and its index alone, so a history can grow past `size.commits`."""

    def __init__(self, size: Size) -> None:
        self.size = size
        random = np.random.default_rng(size.seed)
        self._suite = _draw_suite(size, random)
        cases = self._suite[-1].cases.stop
        self._level = 10 ** random.uniform(-6, 0, cases)
        self._noise = random.lognormal(math.log(0.012), 0.7, cases)
        self._second_mode = np.where(random.random(cases) < 0.02, 1.12, 1)
        self._drift = np.where(random.random(cases) < 0.005, 0.4 / size.commits, 0)
        self._skipped = random.random(cases) < 0.03
        self.steps = _draw_steps(size, self._suite, random)

    def write(self, folder: Path) -> None:
        for index in range(self.size.commits):
            self._write_commit(folder, index)
        self._write_listing(folder, self.size.commits - 1)

    def add_commit(self, folder: Path) -> None:
        index = len(list(folder.glob("rig-0/*-*.json")))
        self._write_commit(folder, index)
        self._write_listing(folder, index)

    def commit(self, index: int) -> str:
        return hashlib.sha256(f"{self.size.seed} {index}".encode()).hexdigest()[:40]

    def _write_commit(self, folder: Path, index: int) -> None:
        python = _PYTHONS[min(index * len(_PYTHONS) // self.size.commits, len(_PYTHONS) - 1)]
        # Between two changes of Python, an upgrade of the system slows a tenth of the suite.
        upgraded = index >= self.size.commits * 0.85
        env, commit, date = f"virtualenv-py{python}-numpy", self.commit(index), _FIRST_DATE + index * 2 * _DAY
        for number in range(self.size.machines):
            machine = {"machine": f"rig-{number}", "arch": "x86_64", "cpu": f"Model {number}", "num_cpu": "16"}
            machine |= {"os": "Linux 6.8" if upgraded else "Linux 5.15", "ram": "65536000"}
            values = self._values(index, number)
            if upgraded:
                values[::10] *= 1.15
            document = {
                "commit_hash": commit,
                "env_name": env,
                "date": date,
                "params": machine | {"python": python, "numpy": ""},
                "python": python,
                "requirements": {"numpy": ""},
                "env_vars": {},
                "result_columns": _COLUMNS,
                "results": self._rows(values, index, date + _DAY),
                "durations": {"<build>": 312.5},
                "version": 2,
            }
            _write(folder / machine["machine"] / "machine.json", machine | {"version": 1})
            _write(folder / machine["machine"] / f"{commit[:8]}-{env}.json", document)

    def _values(self, index: int, machine: int) -> NDArray[np.float64]:
        random = np.random.default_rng([self.size.seed, index, machine])
        cases = len(self._level)
        values = self._level * (1 + machine / 3) * np.exp(random.normal(self._drift * index, self._noise))
        values *= np.where(random.random(cases) < 0.3, self._second_mode, 1)
        values *= np.where(random.random(cases) < 0.01, random.uniform(1.1, 2, cases), 1)
        for step in self.steps:
            if step.commit_index <= index:
                values[step.cases] *= step.ratio
        return np.where(self._skipped, np.nan, values)

    def _rows(self, values: NDArray[np.float64], index: int, started: int) -> dict[str, list[Any]]:
        for benchmark in self._suite:
            if index >= benchmark.edited:
                values[benchmark.cases] *= 2
        stats = [_five_digits(values * np.exp(self._noise * spread)) for spread in (-2, 2, -0.7, 0.7)]
        stats += [np.nan_to_num(np.ceil(0.01 / values)).astype(int), np.full(len(values), 10)]
        cells = [np.where(self._skipped, np.array(None), column).tolist() for column in stats]
        rows = {}
        for at, benchmark in enumerate(one for one in self._suite if index in one.present):
            described = [list(benchmark.axes.values()), benchmark.version(index), started + at * 9000, 8.7654]
            if index in benchmark.broken:
                rows[benchmark.name] = [None, *described]
            else:
                measured = (column[benchmark.cases] for column in cells)
                rows[benchmark.name] = [values[benchmark.cases].tolist(), *described, *measured]
        return rows

    def _write_listing(self, folder: Path, index: int) -> None:
        listing = {
            one.name: {
                "name": one.name,
                "code": f"def {one.name.rpartition('.')[2]}({', '.join(['self', *one.axes])}):\n    self.run()",
                "type": "time",
                "unit": "seconds",
                "param_names": list(one.axes),
                "params": list(one.axes.values()),
                "version": one.version(index),
            }
            for one in self._suite
            if index in one.present
        }
        _write(folder / "benchmarks.json", listing | {"version": 2})


def _draw_suite(size: Size, random: np.random.Generator) -> list[_Benchmark]:
    never = 2**62

    def maybe_commit(chance: float, otherwise: int) -> int:
        """The index of a random commit, with this chance."""
        return int(random.integers(1, size.commits + 1)) if random.random() < chance else otherwise

    suite: list[_Benchmark] = []
    start = 0
    while start < size.cases:
        names = random.choice(list(_AXES), random.choice(4, p=[0.15, 0.3, 0.35, 0.2]), replace=False).tolist()
        axes = {name: _AXES[name][: random.integers(2, len(_AXES[name]) + 1)] for name in names}
        cases = slice(start, start + math.prod(map(len, axes.values())))
        group, verb = divmod(len(suite), len(_VERBS))
        name = f"{_MODULES[start * len(_MODULES) // size.cases]}.Group{group}.time_{_VERBS[verb]}"
        breaks = maybe_commit(0.1, never)
        present = range(maybe_commit(0.02, 0), maybe_commit(0.02, never))
        broken = range(breaks, breaks + random.integers(1, 40))
        suite.append(_Benchmark(name, axes, cases, present, broken, edited=maybe_commit(0.1, never)))
        start = cases.stop
    return suite


def _draw_steps(size: Size, suite: list[_Benchmark], random: np.random.Generator) -> list[Step]:
    """Most touch one benchmark, a tenth touch many neighbours at once, and a quarter are later undone."""
    steps = []
    for _ in range(max(2, len(suite) // 3)):
        first = random.integers(len(suite))
        touched = suite[first : first + (12 if random.random() < 0.1 else 1)]
        cases = slice(touched[0].cases.start, touched[-1].cases.stop)
        index, ratio = int(random.integers(1, size.commits + 1)), float(random.choice([0.5, 0.9, 1.05, 1.1, 1.3, 2]))
        steps.append(Step(index, cases, ratio))
        if random.random() < 0.25:
            steps.append(Step(index + int(random.integers(8, 60)), cases, 1 / ratio))
    return steps


def _five_digits(values: NDArray[np.float64]) -> NDArray[np.float64]:
    scale = 10 ** (4 - np.floor(np.log10(values)))
    return np.asarray(np.round(values * scale) / scale)


def _write(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")


def main(
    folder: Path,
    add: Annotated[bool, typer.Option("--add", help="Add one commit to the history in the folder.")] = False,
    commits: Annotated[int, typer.Option(min=1)] = SCIPY.commits,
    machines: Annotated[int, typer.Option(min=1)] = SCIPY.machines,
    cases: Annotated[int, typer.Option(min=1)] = SCIPY.cases,
    seed: Annotated[int, typer.Option(min=0)] = SCIPY.seed,
) -> None:
    history = Synthetic(Size(commits, machines, cases, seed))
    if add:
        history.add_commit(folder)
    elif any(folder.glob("*")):
        raise typer.BadParameter(f"{folder} is not empty")
    else:
        history.write(folder)


if __name__ == "__main__":
    typer.run(main)
