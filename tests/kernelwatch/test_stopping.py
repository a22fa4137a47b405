"""The error rates of whole runs under the stopping rule, by seeded simulation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis.estimate import estimate_costs, estimate_with_spikes, is_futile, next_replicates
from kernelwatch.analysis.looks import EARLY_REPLICATES, FIRST_REPLICATES, MOST_REPLICATES
from kernelwatch.results.recording import COLUMNS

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
    slowdowns, early = pd.Series(0.03, range(len(costs))), pd.DataFrame(costs[:, :EARLY_REPLICATES])
    counts = np.where(estimate_with_spikes(early, early, slowdowns)[0]["plain"], EARLY_REPLICATES, FIRST_REPLICATES)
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


def recorded_rates(runs):
    """As `rates`, for the kernels of an H100. The sides of each replicate are swapped at random."""
    values = pd.read_parquet(Path(__file__).with_name("h100_noise.parquet")).set_index(COLUMNS[:-1])["value"]
    ratios = np.log(values.xs("head", level="side") / values.xs("base", level="side"))
    noise = ratios.groupby(["benchmark", "replicate"]).median().unstack().to_numpy()
    rng, alarms, caught, replicates = np.random.default_rng(0), [], [], []
    for run in range(runs):
        costs = noise[:, rng.choice(noise.shape[1], MOST_REPLICATES)] * rng.choice([-1, 1], MOST_REPLICATES)
        clean = run_to_the_end(costs)
        alarms.append((clean["verdict"] == "slower").any())
        replicates.append(clean["replicates"].mean())
        costs[run % len(costs)] += np.log(1.03)
        caught.append(run_to_the_end(costs)["verdict"][run % len(costs)] == "slower")
    return np.mean(alarms), np.mean(caught), np.mean(replicates)


def test_recorded_noise_keeps_both_rates_with_fewer_replicates():
    alarms, caught, replicates = recorded_rates(runs=60)
    assert (alarms, caught) == (0, 1)
    assert replicates < FIRST_REPLICATES


@pytest.mark.parametrize(("at_risk", "replicates"), [(1, 8), (2, 9), (5, 10), (20, 12), (400, 16)])
def test_an_alarm_stands_once_chance_would_hardly_give_all_its_replicates_one_sign(at_risk, replicates):
    costs = np.random.default_rng(0).normal(0.03, 0.0005, (at_risk, MOST_REPLICATES))
    assert set(run_to_the_end(costs)["replicates"]) == {replicates}
    assert replicates == 16 or at_risk / 2**replicates <= 0.005 < at_risk / 2 ** (replicates - 1)
    costs[0, 0] = -0.001
    assert run_to_the_end(costs)["replicates"][0] == 16


def test_eight_replicates_in_one_mode_by_chance_are_no_alarm():
    costs = np.tile([0.02, -0.02], (2, MOST_REPLICATES // 2))
    costs[0, :16] = [0.02] * 8 + [-0.02] * 8
    assert "slower" not in set(run_to_the_end(costs)["verdict"])


@pytest.mark.parametrize(
    ("typical", "totals", "is_plain"),
    [
        ([0.001, -0.002, 0, 0.002], None, True),
        ([0.001, -0.002, 0, 0.008], None, False),
        ([-0.01] * 4, None, False),
        ([0.001, -0.002, 0, 0.002], [0, 0.05, 0, 0], False),
    ],
)
def test_a_series_is_plain_only_if_no_replicate_hints_at_a_change_or_a_spike(typical, totals, is_plain):
    estimates, _ = estimate_with_spikes(pd.DataFrame([typical]), pd.DataFrame([totals or typical]), pd.Series([0.03]))
    assert estimates["plain"][0] == is_plain


@pytest.mark.parametrize(
    ("mean", "spread", "affordable", "futile"),
    [(0, 0.06, 8, True), (0, 0.06, 40, False), (0, 0.02, 8, False), (0.04, 0.06, 8, False), (0, 0.2, 8, False)],
)
def test_only_a_series_that_looks_harmless_and_cannot_settle_is_given_up(mean, spread, affordable, futile):
    slowdowns = pd.Series([0.03])
    estimates = estimate_costs(pd.DataFrame([mean + spread * np.array([-1, 1] * 4)]), slowdowns)
    assert estimates["verdict"][0] == "inconclusive"
    assert is_futile(estimates, slowdowns, pd.Series([affordable]))[0] == futile


if __name__ == "__main__":
    print("recorded: {:.2%} of runs alarm, {:.2%} caught, {:.1f} replicates".format(*recorded_rates(2000)))
    for noise in (heavy_tails, two_humps, gaussian):
        print(
            "{}: {:.2%} of runs alarm, {:.2%} caught, {:.2%} cleared, {:.1f} replicates".format(
                noise.__name__, *rates(noise, 2000)
            )
        )
