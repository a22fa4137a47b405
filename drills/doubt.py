"""`python -m drills.doubt [SAMPLES...]`: the false alarms and missed slowdowns of each threshold for "undecided".

SAMPLES is a gate's recording of a commit against itself, with many replicates. Without one the noise is simulated.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis import estimate
from kernelwatch.analysis.looks import FIRST_REPLICATES
from kernelwatch.results.samples_file import read_recording

_RUNS = 300
_SERIES = 20
_ROUNDS = 20
_MOST_REPLICATES = 32
_LOSSES = (1.15, 1.3, 1.5)
_THRESHOLDS = ((3, 3), (3, 5), (3, 7), (3, 10), (np.inf, np.inf))
"""Each as `SUSPECT` and `GLARING`."""

Costs = NDArray[np.float64]
"""Typical and total costs, by series and replicate."""
Noise = Callable[[np.random.Generator], Costs]


def simulated(spread: float) -> Noise:
    """Processes that differ with heavy tails, by up to `spread`, and a neighbour that takes a tenth of the turns."""

    def draw(rng: np.random.Generator) -> Costs:
        shape = (2, _SERIES, _MOST_REPLICATES, _ROUNDS)
        scale = np.geomspace(spread / 10, spread, _SERIES)[:, None, None] / np.sqrt(6)
        processes = np.exp(rng.standard_t(3, (*shape[:-1], 1)) * scale)
        base, head = processes * (rng.lognormal(0, 0.02, shape) + (rng.random(shape) < 0.1) * rng.exponential(1, shape))
        return np.stack([np.median(np.log(head / base), axis=-1), np.log(head.sum(axis=-1) / base.sum(axis=-1))])

    return draw


def recorded(path: Path) -> Noise:
    """Each series' replicates in a random order, with their sides swapped at random."""
    keys = ["benchmark", "replicate"]
    values = read_recording(path).samples.pivot_table("value", [*keys, "round"], "side")
    sums = values.groupby(keys).sum()
    ratios = (values["head"] / values["base"]).groupby(keys).median(), sums["head"] / sums["base"]
    costs = np.log(np.stack([one.unstack().dropna().to_numpy() for one in ratios]))

    def draw(rng: np.random.Generator) -> Costs:
        order = rng.permutation(costs.shape[-1])[:_MOST_REPLICATES]
        drawn: Costs = costs[:, :, order] * rng.choice([-1, 1], len(order))
        return drawn

    return draw


def judged(costs: Costs, budget: int) -> pd.DataFrame:
    """Under the gate's stopping rule, with a `budget` of added replicates."""
    counts, slowdowns = np.full(costs.shape[1], FIRST_REPLICATES), pd.Series(0.03, range(costs.shape[1]))
    while True:
        typical, totals = np.where(np.arange(costs.shape[2]) < counts[:, None], costs, np.nan)
        estimates = estimate.estimate_with_spikes(pd.DataFrame(typical), pd.DataFrame(totals), slowdowns)[0]
        wanted = {
            int(at): count for at, count in estimate.next_replicates(estimates).items() if count <= costs.shape[2]
        }
        if not wanted or budget <= 0:
            return estimates.assign(stops=estimate.is_alarming(estimates))
        due = [int(at) for at in estimate.most_suspect(estimates.loc[list(wanted)], slowdowns)]
        while budget > 0 and (due := [at for at in due if counts[at] < wanted[at]]):
            counts[due] += 1
            budget -= len(due)


def rates(noise: Noise, budget: int, runs: int) -> list[float]:
    """The share of unchanged runs that do not pass, and then that of each loss which passes."""
    rng, outcomes = np.random.default_rng(0), []
    for run in range(runs):
        costs = noise(rng)
        planted = np.arange(costs.shape[1]) == run % costs.shape[1]
        slowed = (judged(costs + np.log(loss) * planted[:, None], budget) for loss in _LOSSES)
        outcomes.append([judged(costs, budget)["stops"].any(), *(not one["stops"][planted].item() for one in slowed)])
    return list(np.array(outcomes, dtype=float).mean(axis=0))


def main() -> None:
    noises = {path: recorded(Path(path)) for path in sys.argv[1:]}
    losses = (f"{loss - 1:+.0%}" for loss in _LOSSES)
    print("noise, budget, threshold: unchanged runs stopped; losses passed of", *losses)
    for name, noise in (noises or {f"up to {spread:.0%}": simulated(spread) for spread in (0.1, 0.25)}).items():
        for budget in (0, 2 * _SERIES):
            for suspect, glaring in _THRESHOLDS:
                with patch.multiple(estimate, SUSPECT=suspect, GLARING=glaring):
                    found = rates(noise, budget, _RUNS)
                print(f"{name}, {budget}, {suspect}× and {glaring}×:", *(f"{one:.1%}" for one in found), flush=True)


if __name__ == "__main__":
    main()
