"""Collects hardware counters on both sides of what looks slower on a GPU, once all timing is over.

Each side gets a second fork server, which runs under Nsight Compute. Whatever goes wrong here ends in a note.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from time import monotonic

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate import ncu
from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.request import Progress
from kernelwatch.gate.side import Side
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Worker
from kernelwatch.results.recording import SIDES
from kernelwatch.series import benchmark_of
from kernelwatch.suite import Counters, Sampling

_MOST_SERIES = 5
_MOST_LAUNCHES = 32
"""In a call that no graph holds, as each of its kernels is replayed by itself."""
_EXIT_SECONDS = 3

_NOT_CHOSEN = f"Hardware counters are collected for {_MOST_SERIES} series at most: gate this one alone, with --bench."
_TOO_MANY_LAUNCHES = (
    f"Hardware counters are collected only for a call that a CUDA graph can capture, "
    f"or that has {_MOST_LAUNCHES} launches at most."
)
_OUT_OF_TIME = (
    "The time for hardware counters ran out: raise --counter-budget, or gate this series alone, with --bench."
)
_NOTHING_READ = "Nsight Compute gave no hardware counters for this call: the logs of base and head have its messages."


class CounterCollector:
    def __init__(self, deployment: Deployment, progress: Progress) -> None:
        asked = deployment.request.counter_budget
        self._budget = deployment.settings.counter_budget if asked is None else asked
        self._progress = progress
        self._ahead: dict[tuple[Side, ...], list[_Profiled]] = {}

    def start_ahead(self, trial: Trial) -> None:
        """Has its suite or its scripts import their libraries while the timing goes on. One pair at most waits so."""
        if self._ahead or not (self._budget and trial.offers("counters") and _is_affordable(trial) and self._program):
            return
        deadline = monotonic() + self._budget
        pair = self._ahead[_sides(trial)] = [_Profiled(self._program, side, deadline) for side in _sides(trial)]
        # Collecting tries again, and tells of the failure.
        with suppress(Fault, KernelwatchError, OSError):
            for one in pair:
                one.side.start_once()
            for one in pair if trial.offers("surveyed") else ():
                one.attach()

    def attach_ahead(self, trial: Trial) -> None:
        """Once its suite is imported. Nsight Compute takes seconds to attach to a process, and leaves the GPU alone."""
        for one in self._ahead.get(_sides(trial), ()):
            with suppress(Fault, KernelwatchError, OSError):
                # A suite that is imported by its workers may expect to be the first to use CUDA.
                if one.side.launch_method != "spawn" and one.side.has_answered and not one.is_attached:
                    one.side.deadline = monotonic() + self._budget
                    one.attach()

    def await_start(self) -> None:
        for one in itertools.chain(*self._ahead.values()):
            with suppress(Fault, KernelwatchError):
                one.side.wait()
                one.worker.await_start()

    def add_to(self, plan: Plan, worse: pd.DataFrame) -> None:
        """`worse` holds the alarming estimates, worst first."""
        slower = _slower_on_gpu(plan, worse) if self._budget else []
        if not slower:
            return
        if self._program is None:
            _note(slower, ncu.NOT_FOUND)
            return
        self._progress.announce(f"the timing is over, and {_named(slower)} slower; reading hardware counters")
        affordable = [trial for trial in slower if _is_affordable(trial)]
        _note(slower, _TOO_MANY_LAUNCHES)
        _note(affordable, _NOT_CHOSEN)
        by_sides: dict[tuple[Side, ...], list[Trial]] = {}
        for trial in affordable[:_MOST_SERIES]:
            by_sides.setdefault(_sides(trial), []).append(trial)
        # The new servers import the suite again, which for a large library could take the whole budget.
        deadline = monotonic() + self._budget + sum(max(side.import_seconds for side in sides) for sides in by_sides)
        for sides, trials in by_sides.items():
            pair = self._ahead.pop(sides, None) or [_Profiled(self._program, side, deadline) for side in sides]
            _collect(pair, sorted(trials, key=lambda trial: trial.place), deadline, self._progress)

    def close(self) -> None:
        for pair in self._ahead.values():
            for one in pair:
                one.close()

    @cached_property
    def _program(self) -> ncu.Ncu | None:
        return ncu.find_ncu()


def _named(trials: Sequence[Trial]) -> str:
    return f"{trials[0].key} and {len(trials) - 1} more are" if trials[1:] else f"{trials[0].key} is"


def _sides(trial: Trial) -> tuple[Side, ...]:
    return tuple(trial.sides[side] for side in SIDES)


def _slower_on_gpu(plan: Plan, worse: pd.DataFrame) -> list[Trial]:
    """Worst first, but each benchmark's worst before any one's second, as a sweep tends to have one cause."""
    trials = {
        trial.key: trial
        for trial in plan.trials
        if trial.can_be_timed and trial.offers("counters") and trial.samples and "wall" not in trial.timers
    }
    seen: Counter[str] = Counter()
    places: dict[Trial, int] = {}
    for trial in (trials[key] for key in worse.index if key in trials):
        places[trial] = seen[benchmark_of(trial.name)]
        seen[benchmark_of(trial.name)] += 1
    return sorted(places, key=places.__getitem__)


def _is_graph(trial: Trial) -> bool:
    """The sides are counted alike, or their counters could not be compared."""
    return trial.timers == ["graph", "graph"]


def _is_affordable(trial: Trial) -> bool:
    fingerprints = (seen.fingerprint for seen in trial.record.sides.values())
    return _is_graph(trial) or all(len(one.launches) <= _MOST_LAUNCHES for one in fingerprints if one)


class _Profiled:
    """One side under Nsight Compute."""

    def __init__(self, program: ncu.Ncu, side: Side, deadline: float) -> None:
        folder = side.new_folder()
        self._program, self._report, self._log = program, folder / "counters.ncu-rep", folder / "ncu.log"
        self._log.touch()
        self.side = side.under(program.launcher(self._report, self._log), ncu.VARIABLES, deadline)
        self.worker = Worker(self.side)
        self.is_attached = self.is_used = False

    def attach(self) -> None:
        self.is_attached = True
        self.worker.start_ahead(is_background=False)

    def refusal(self) -> str:
        return ncu.refusal(self._log.read_text(errors="replace"))

    def close(self) -> None:
        if not self.side.is_running:
            return
        with suppress(KernelwatchError):
            self.worker.close()
        self.side.finish(_EXIT_SECONDS if self.is_used else 0)
        with self.side.log.open("ab") as log:
            log.write(self._log.read_bytes())

    def finish(self) -> dict[str, Counters]:
        self.close()
        return self._program.read(self._report)


def _collect(pair: Sequence[_Profiled], trials: Sequence[Trial], deadline: float, progress: Progress) -> None:
    counted, failures = [], {}

    def refusal() -> str:
        return next(filter(None, (one.refusal() for one in pair)), "")

    with ExitStack() as running:
        for one in pair:
            running.enter_context(closing(one)).side.deadline = deadline
            one.is_used = True
        for number, trial in enumerate(trials):
            if monotonic() >= deadline or refusal():
                break
            progress.step(f"counting {trial.key}", number, len(trials))
            try:
                _count(trial, [one.worker for one in pair], ncu.label(number))
                counted.append(trial)
            except (Fault, KernelwatchError, OSError) as error:
                failures[trial] = _OUT_OF_TIME if monotonic() >= deadline else _explain(error)
                with suppress(KernelwatchError):
                    for one in pair:
                        one.worker.close()
        with ThreadPoolExecutor() as pool:
            reports = list(pool.map(_Profiled.finish, pair)) if counted else []

    for number, trial in enumerate(trials):
        if trial in counted and all(ncu.label(number) in report for report in reports):
            trial.record.counters_note = ""
            for side, report in zip(SIDES, reports, strict=True):
                trial.record.sides[side] = replace(trial.record.sides[side], counters=report[ncu.label(number)])
        else:
            otherwise = _NOTHING_READ if trial in counted else failures.get(trial, _OUT_OF_TIME)
            trial.record.counters_note = refusal() or otherwise


def _explain(error: Exception) -> str:
    # An ncu that cannot start prints its error, and does not log it.
    printed = ncu.refusal(error.observation.trace) if isinstance(error, Fault) else ""
    return printed or f'To see the hardware counters, mend this failure under Nsight Compute: "{error!s:.200}".'


def _count(trial: Trial, workers: Sequence[Worker], label: str) -> None:
    for worker in workers:
        worker.side.start_once()
    can_overlap = trial.offers("concurrent") and not trial.setup_clash
    for batch in [workers] if can_overlap else [[worker] for worker in workers]:
        _prepare(trial, batch)
        # One at a time, with the other idle: the counters of DRAM and L2 see every process.
        for worker in batch:
            worker.request(object, worker.side.timeout_of(trial.name), "count", label, _is_graph(trial))
        for worker in batch:
            worker.tear_down()


def _prepare(trial: Trial, workers: Sequence[Worker]) -> None:
    """Every worker's answer is awaited, so that none is still in its `setup` when it is torn down."""
    faults = []
    for worker in workers:
        worker.prepare(trial.name, trial.is_regular)
    for worker in workers:
        try:
            worker.receive(Sampling, worker.side.timeout_of(trial.name))
        except Fault as fault:
            faults.append(fault)
    if faults:
        raise faults[0]


def _note(trials: Iterable[Trial], note: str) -> None:
    for trial in trials:
        trial.record.counters_note = note
