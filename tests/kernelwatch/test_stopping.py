"""The error rates of whole runs under the stopping rule, by seeded simulation."""

import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis.estimate import FIRST_REPLICATES, MOST_REPLICATES, estimate_costs, next_replicates

BENCHMARKS = 500
SLOWED = 25


def heavy_tails(rng, shape):
    """From very quiet benchmarks to ones whose replicates stray by 2%."""
    return rng.standard_t(3, shape) * np.geomspace(0.001, 0.02, shape[0])[:, None] / np.sqrt(3)


def two_humps(rng, shape):
    """Each side lands in a fast or a slow place, up to 3% apart."""
    gap = np.linspace(0, 0.03, shape[0])[:, None]
    return gap * (rng.integers(0, 2, shape) - rng.integers(0, 2, shape)) + rng.normal(0, 0.003, shape)


def gaussian(rng, shape):
    return rng.normal(0, 0.015, shape)


def run_to_the_end(costs):
    counts, slowdowns = np.full(len(costs), FIRST_REPLICATES), pd.Series(0.03, range(len(costs)))
    while True:
        seen = np.where(np.arange(MOST_REPLICATES) < counts[:, None], costs, np.nan)[:, : counts.max()]
        estimates = estimate_costs(pd.DataFrame(seen), slowdowns)
        if not (wanted := next_replicates(estimates)):
            return estimates
        counts[list(wanted)] = list(wanted.values())


def rates(noise, runs):
    """The share of clean runs with an alarm, that of 3% slowdowns caught and cleared, and the mean replicates."""
    rng, alarms, verdicts, replicates = np.random.default_rng(0), [], [], []
    for _ in range(runs):
        costs = noise(rng, (BENCHMARKS, MOST_REPLICATES))
        clean = run_to_the_end(costs)
        alarms.append((clean["verdict"] == "slower").any())
        replicates.append(clean["replicates"].mean())
        slowed = rng.choice(BENCHMARKS, SLOWED, replace=False)
        costs[slowed] += np.log(1.03)
        verdicts += list(run_to_the_end(costs)["verdict"][slowed])
    return (
        np.mean(alarms),
        *(verdicts.count(one) / len(verdicts) for one in ("slower", "unchanged")),
        np.mean(replicates),
    )


@pytest.mark.parametrize("noise", [heavy_tails, two_humps, gaussian])
def test_500_benchmarks_keep_both_rates(noise):
    alarms, caught, cleared, _ = rates(noise, runs=100)
    assert alarms <= 0.01
    assert caught >= 0.97
    assert cleared <= 0.005


if __name__ == "__main__":
    for noise in (heavy_tails, two_humps, gaussian):
        print(
            "{}: {:.2%} of runs alarm, {:.2%} caught, {:.2%} cleared, {:.1f} replicates".format(
                noise.__name__, *rates(noise, 2000)
            )
        )
