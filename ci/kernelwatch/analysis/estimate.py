"""The gate's statistics: a group-sequential t-test on trimmed means. docs/method/gate.md gives the reasons.

A *cost* is the log of head's value over base's, negated where higher is better, so that positive is worse. A table of
costs has a row for each series and a column for each replicate, with NaN where a series lacks that replicate.

A series is tested at 8 replicates, and again at each doubling up to 128 while its verdict is open. Each test may spend
half of the false-alarm rate that the earlier ones left. A plainly unchanged series stops at 4, which spends none.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from kernelwatch.analysis.looks import CONFIRMING_REPLICATES, FEWEST_REPLICATES, FIRST_REPLICATES, MOST_REPLICATES

FALSE_ALARMS = 0.01
"""The chance that a run of unchanged code calls anything slower, over all its series and all their tests."""
POWER = 0.95
"""The chance with which a slowdown that is called detectable would have been caught."""
TRIM = 0.2
"""The share of replicates set aside at each end."""
SUSPECT = 3
"""An inconclusive series is `suspect`, and does not pass, if it reads this many times the slowdown to catch."""
GLARING = 7
"""From this many times on it is suspect however noisy it is. Below that, chance must be unable to explain it."""
_SUSPECT_RISK = 0.02
"""The p-value under which chance does not explain it, shared out over a run's series."""
_LIKELY = 0.95
"""The one-sided confidence, in one benchmark alone, at which a loss is likely."""
_TOTALS_SHARE = 1 / 32
"""The five tests leave this much of the risk unspent, and the verdicts on totals get it."""

Floats = NDArray[np.float64]


class _Trimmed(NamedTuple):
    mean: Floats
    deviations: Floats
    """Each replicate's share of the mean's error: their squares sum to its variance."""
    freedom: Floats


def estimate_with_spikes(
    typical: pd.DataFrame, totals: pd.DataFrame, slowdowns: "pd.Series[float]", in_other_shards: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `estimate_costs`, with the columns `spikes` and `plain`. Also returns the costs that were judged.

    A series is `plain` if it is unchanged, and not one of its replicates hints at anything else.

    A spike is a cost that comes only in some calls. A replicate's `typical` cost is that of its median round, which
    ignores both noisy neighbours and spikes. Its cost by `totals` includes both. A neighbour hits either side by
    chance, but a spike always hits the same side. So a series is judged by its totals if they differ consistently.
    """
    estimates = estimate_costs(typical, slowdowns, in_other_shards)
    excess = estimate_costs(totals - typical, slowdowns, in_other_shards, _TOTALS_SHARE)
    by_totals = estimate_costs(totals, slowdowns, in_other_shards, _TOTALS_SHARE)
    cutoff = np.log1p(slowdowns.loc[typical.index]) / 2
    on_head = (excess["cost"] >= cutoff) & (excess["likely"] | excess["suspect"])
    # Totals are noisier, so switching to them must not undo an alarm that the typical costs raise.
    on_head &= (estimates["verdict"] != "slower") | (by_totals["verdict"] == "slower")
    on_head &= ~estimates["suspect"] | is_alarming(by_totals)
    spikes = on_head | (excess["verdict"] == "faster")
    chosen = pd.concat([estimates[~spikes], by_totals[spikes]]).loc[typical.index]
    is_still = (typical.abs().max(axis=1) < cutoff / 2) & (totals.max(axis=1) < cutoff)
    plain = is_still & ~spikes & (estimates["verdict"] == "unchanged")
    return chosen.assign(spikes=spikes, plain=plain), typical.mask(spikes, totals, axis=0)


def estimate_costs(
    costs: pd.DataFrame, slowdowns: "pd.Series[float]", in_other_shards: int = 0, share: float = 1
) -> pd.DataFrame:
    """For each series: `verdict`, `cost`, the `margin` of its interval, the `detectable` cost, `replicates`,
    whether a loss is `likely` and what it is likely to be `at_most`, whether it is `suspect`, and how many replicates
    are `convincing` for an alarm.

    `in_other_shards` counts the run's other series. `share` is the part of `FALSE_ALARMS` to spend.
    """
    values, catch = costs.to_numpy(dtype=float), np.log1p(slowdowns.loc[costs.index].to_numpy(dtype=float))
    count, cutoff = np.isfinite(values).sum(axis=1), catch / 2
    mean, deviations, freedom = _trim(values)
    # Bonferroni's correction, leaving out the series whose replicates stay too near zero to raise an alarm.
    at_risk = int((np.nansum(values**2, axis=1) >= count * cutoff**2).sum()) + in_other_shards
    risk = share * FALSE_ALARMS / 2.0 ** (_doublings(count) + 1) / max(at_risk, 1)
    error = np.where(count >= FEWEST_REPLICATES, np.sqrt((deviations**2).sum(axis=1)), np.nan)
    critical = -stdtrit(freedom, risk)
    margin = error * critical
    # Both the estimate and the margin that it must clear would come out differently in another run.
    doubt = error * ndtri(POWER)
    detectable = np.maximum(cutoff + doubt, margin + doubt * np.sqrt(1 + critical**2 / (2 * np.maximum(freedom, 1))))
    verdicts = {
        "slower": (mean - margin > 0) & (mean >= cutoff),
        "faster": (mean + margin < 0) & (mean <= -cutoff),
        "unchanged": mean + margin < catch,
    }
    verdict = np.select(list(verdicts.values()), list(verdicts), "inconclusive")
    # Too few replicates for an interval leave only the estimate to go by.
    spread = np.nan_to_num(error)
    likely_error = spread * stdtrit(np.maximum(freedom, 1), _LIKELY)
    is_no_accident = mean > spread * -stdtrit(np.maximum(freedom, 1), _SUSPECT_RISK / max(at_risk, 1))
    suspect = (is_no_accident & (mean >= SUSPECT * catch)) | (mean >= GLARING * catch)
    # A sign test needs nothing of the noise but that it favours neither side. It gets the first test's risk.
    by_signs = np.ceil(np.log2(max(at_risk, 1) / (share * FALSE_ALARMS / 2)))
    is_unanimous = (values > 0).sum(axis=1) == count
    convincing = np.where(is_unanimous, min(by_signs, CONFIRMING_REPLICATES), CONFIRMING_REPLICATES).astype(int)
    columns = {
        "verdict": verdict,
        "likely": mean > likely_error,
        "at_most": mean + likely_error,
        "suspect": suspect & (verdict == "inconclusive"),
        "cost": mean,
        "margin": margin,
        "detectable": detectable,
        "replicates": count,
        "convincing": convincing,
    }
    return pd.DataFrame(columns, index=costs.index)


def next_replicates(estimates: pd.DataFrame) -> dict[str, int]:
    """The stopping rule: how many replicates each benchmark whose verdict is still open should have next.

    An early alarm is open too: with bimodal noise, a few replicates can all fall in one mode by chance.
    """
    count, convincing = estimates["replicates"].to_numpy(), estimates["convincing"].to_numpy()
    unconfirmed = (estimates["verdict"] == "slower").to_numpy() & (count < convincing)
    doubled = np.where(count < CONFIRMING_REPLICATES, CONFIRMING_REPLICATES, FIRST_REPLICATES << _doublings(count) + 1)
    wanted = np.where(unconfirmed, convincing, doubled)
    is_open = (unconfirmed | (estimates["verdict"] == "inconclusive").to_numpy()) & (wanted <= MOST_REPLICATES)
    return dict(zip(estimates.index[is_open], wanted[is_open].tolist(), strict=True))


def is_futile(
    estimates: pd.DataFrame, slowdowns: "pd.Series[float]", affordable: "pd.Series[float]"
) -> "pd.Series[bool]":
    """Whether a series suggests no harm, and is too noisy to be settled even by all the `affordable` replicates."""
    catch, count, cost = np.log1p(slowdowns.loc[estimates.index]), estimates["replicates"], estimates["cost"]
    most = (count + affordable.loc[estimates.index]).clip(upper=MOST_REPLICATES)
    # A verdict needs a margin about twice this wide, which allows for noise that a few replicates overstate.
    margin = (estimates["at_most"] - cost) * np.sqrt(count / most)
    cannot_settle = (estimates["verdict"] == "inconclusive") & (margin > catch - cost.clip(upper=0))
    is_harmless = (cost < catch) & ~estimates["likely"] & (estimates["at_most"] < SUSPECT * catch)
    futile: pd.Series[bool] = cannot_settle & is_harmless & (count >= FIRST_REPLICATES)
    return futile


def is_alarming(estimates: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each benchmark's timing would keep the gate from passing."""
    return (estimates["verdict"] == "slower") | estimates["suspect"]


def most_suspect(estimates: pd.DataFrame, slowdowns: "pd.Series[float]") -> list[str]:
    """Of open benchmarks, those on which to spend the budget next, worst first."""
    size = estimates["cost"] / np.log1p(slowdowns.loc[estimates.index])
    tiers = is_alarming(estimates), size >= 1, size.notna()
    first = next((tier for tier in tiers if tier.any()), tiers[-1])
    return list(size[first].sort_values(ascending=False, kind="stable").index)


def mean_cost(costs: pd.DataFrame, identical: int) -> tuple[float, float]:
    """The mean cost of these benchmarks and of some more that cost exactly nothing, and its margin."""
    if costs.empty:
        return 0.0, 0.0
    mean, deviations, freedom = _trim(costs.to_numpy(dtype=float))
    # The benchmarks of one replicate may share its processes, so their errors are added before they are squared.
    error = np.sqrt((deviations.sum(axis=0) ** 2).sum())
    size = len(costs) + identical
    return float(mean.sum() / size), float(error / size * -stdtrit(freedom.min(), FALSE_ALARMS / 2))


def _doublings(count: NDArray[np.int_]) -> NDArray[np.int_]:
    """Which test a number of replicates belongs to: 0 up to the first, and one more for each doubling."""
    doublings: NDArray[np.int_] = np.ceil(np.log2(np.maximum(count, FIRST_REPLICATES) / FIRST_REPLICATES)).astype(int)
    return doublings


def _trim(values: Floats) -> _Trimmed:
    """Each row's trimmed mean, with the error that Tukey and McLaughlin give it. A row has at least one value."""
    count = np.isfinite(values).sum(axis=1, keepdims=True)
    cut = (TRIM * count).astype(int)
    kept, ordered = count - 2 * cut, np.sort(values, axis=1)
    low, high = (np.take_along_axis(ordered, place, axis=1) for place in (cut, count - cut - 1))
    winsorized = values.clip(low, high)
    total = np.nansum(winsorized, axis=1, keepdims=True)
    deviations = np.nan_to_num(winsorized - total / count) / np.sqrt(np.maximum(kept * (kept - 1), 1))
    return _Trimmed(((total - cut * (low + high)) / kept)[:, 0], deviations, kept[:, 0] - 1.0)
