"""Fits the constants to measured times, and scores the choices that they lead to."""

import math
import re
from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from solder.matmul import prologue_cost
from solder.matmul.registry import REGISTRY
from solder.template.registry import TILED, Candidate

from .times import Problem, Times

# Facts of the card, and margins that were set by judgement.
_NOT_FITTED = re.compile(
    "_(HANDICAP.*|FEW_LINES|MASKING|FLOPS|LOOKUP_COST|LEAST_SAVING|REGISTER_FILE|MAX_REGISTERS|STORING_SHARE|CACHE_BYTES)"
)
_WITHOUT_MARGINS = {"_LEAST_SAVING": 0, "_HANDICAP": 1, "_HANDICAP_WITH_MANY_LINES": 1}
_TIE = 0.02  # Configs whose predicted times are this close share the blame for a wrong choice.
_PULL = 2e-4  # Towards the present constants, for those that the times say little about.


def regret(problem: Problem, times: Times) -> float:
    """The time of the measured candidate that the model prefers, over that of the fastest."""
    occurrence = problem.occurrence()
    offered = REGISTRY.candidates(occurrence.problem, occurrence.out_dtype)
    costs: dict[Any, float] = {one.config: occurrence.cost(one) for one in offered if one.config in times}
    costs[None] = min(occurrence.cost(one) for one in offered if not one.config.prologue)
    return times[min(costs, key=costs.__getitem__)] / min(times.values())


def fit(table: Mapping[Problem, Times], turns: int) -> dict[str, float]:
    """A random search from the present constants. It penalises a wrong choice as well as a wrong time."""
    names = [name for name in vars(prologue_cost) if re.fullmatch("_[A-Z_0-9]+", name)]
    names = [name for name in names if not _NOT_FITTED.fullmatch(name)]
    start = np.array([getattr(prologue_cost, name) for name in names])
    occurrences = {problem: problem.occurrence() for problem in table}

    def constants(steps: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(names, map(float, start * np.exp(steps)), strict=True))

    def loss(steps: NDArray[np.float64]) -> float:
        with patch.dict(vars(prologue_cost), constants(steps) | _WITHOUT_MARGINS):
            misfit = sum(_misfit(occurrences[problem], times) for problem, times in table.items())
        return misfit / len(table) + _PULL * float(steps @ steps)

    generator, best, least = np.random.default_rng(0), np.zeros(len(names)), math.inf
    for turn in range(turns + 1):
        moved = generator.random(len(names)) < (0.15 if turn else 0)
        steps = best + moved * generator.normal(scale=generator.choice([0.4, 0.1]), size=len(names))
        if (found := loss(steps)) < least:
            best, least = steps, found
    return constants(best)


def _misfit(occurrence: Any, times: Times) -> float:
    configs = [config for config in times if config]
    predicted = np.log([occurrence.cost(Candidate(TILED, config)) for config in configs])
    measured = np.log([times[config] for config in configs])
    lost = measured - measured.min()
    error = np.average((predicted - measured) ** 2, weights=np.exp(-2 * lost))  # The fast ones matter most.
    return float(error + np.average(lost, weights=np.exp((predicted.min() - predicted) / _TIE)) / 2)
