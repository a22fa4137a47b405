"""Fits a model's constants to measured times, and scores the choices that they lead to."""

import math
import re
import statistics
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from solder.matmul.registry import Config
from solder.template.registry import ATEN, TILED, Candidate

from .problem import Problem, ranked
from .times import Table, Times

_TIE = 0.02  # Configs whose predicted times are this close share the blame for a wrong choice.


class Model(NamedTuple):
    module: ModuleType
    not_fitted: str
    """A pattern for the constants that are facts of the card, or margins set by judgement."""
    without_margins: Mapping[str, float]
    pull: float
    """Towards the present constants, for those that the times say little about."""


def regret(problem: Problem, times: Times) -> float:
    """The time of the measured candidate that the model prefers, over that of the fastest."""
    chosen = next(config for config in ranked(problem.occurrence()) if config in times)
    return times[chosen] / min(times.values())


def score(table: Table) -> str:
    regrets = {problem: regret(problem, times) for problem, times in table.items()}
    mean, worst = statistics.geometric_mean(regrets.values()), max(regrets, key=regrets.__getitem__)
    rival = statistics.geometric_mean(times[None] / min(times.values()) for times in table.values())
    at_worst = f"at worst {regrets[worst]:.2f} for {worst}"
    untimed = sum(next(iter(ranked(problem.occurrence()))) not in times for problem, times in table.items())
    return f"{mean:.3f} over {len(regrets)} problems, {at_worst}; rival alone {rival:.3f}; {untimed} choices not timed"


def fit(model: Model, table: Table, turns: int) -> dict[str, float]:
    """A random search from the present constants. It penalises a wrong choice as well as a wrong time."""
    names = [name for name in vars(model.module) if re.fullmatch("_[A-Z_0-9]+", name)]
    names = [name for name in names if not re.fullmatch(model.not_fitted, name)]
    start = np.array([getattr(model.module, name) for name in names])
    occurrences = {problem: problem.occurrence() for problem in table}
    table = {problem: _still_offered(occurrences[problem], times) for problem, times in table.items()}

    def constants(steps: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(names, map(float, start * np.exp(steps)), strict=True))

    def loss(steps: NDArray[np.float64]) -> float:
        with patch.dict(vars(model.module), {**constants(steps), **model.without_margins}):
            misfit = sum(_misfit(occurrences[problem], times) for problem, times in table.items())
        return misfit / len(table) + model.pull * float(steps @ steps)

    generator, best, least = np.random.default_rng(0), np.zeros(len(names)), math.inf
    for turn in range(turns + 1):
        moved = generator.random(len(names)) < (0.15 if turn else 0)
        steps = best + moved * generator.normal(scale=generator.choice([0.4, 0.1]), size=len(names))
        if (found := loss(steps)) < least:
            best, least = steps, found
    return constants(best)


def _still_offered(occurrence: Any, times: Times) -> Times:
    return {config: times[config] for config in ranked(occurrence) if config in times}


def _misfit(occurrence: Any, times: Times) -> float:
    # A prologue's rival is predicted by the other model.
    configs = [config for config in times if config or not occurrence.problem.prologue]
    candidates = (Candidate(TILED, config) if config else Candidate(ATEN, Config()) for config in configs)
    predicted = np.log([occurrence.cost(one) for one in candidates])
    measured = np.log([times[config] for config in configs])
    lost = measured - measured.min()
    error = np.average((predicted - measured) ** 2, weights=np.exp(-2 * lost))  # The fast ones matter most.
    return float(error + np.average(lost, weights=np.exp((predicted.min() - predicted) / _TIE)) / 2)
