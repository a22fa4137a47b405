"""From replicates to estimates and verdicts, and when to stop adding them. docs/method.md gives the reasons.

A *cost* is the logarithm of head over base, turned so that positive is worse. Tables of costs have a row for each
benchmark and a column for each replicate, with NaN where a benchmark has none.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

FALSE_ALARMS = 0.01
"""The chance that a run of unchanged code calls anything slower, over all its benchmarks and all its looks."""
POWER = 0.95
"""The chance with which a slowdown that is called detectable would have been caught."""
TRIM = 0.2
"""The share of replicates set aside at each end."""
SUSPECT = 3
"""An inconclusive estimate of this many times the slowdown to catch does not pass, unless chance can explain it."""
GLARING = 7
"""One of this many times does not pass, however noisy it is."""
_SUSPECT_RISK = 0.02
"""What counts as chance there, shared out over a run's benchmarks."""
_LIKELY = 0.95
"""The one-sided confidence, in one benchmark alone, at which a loss is likely."""
FEWEST_REPLICATES = 3
FIRST_LOOK = 8
LAST_LOOK = 128
_TOTALS_SHARE = 1 / 32
"""The five looks leave this much of the risk unspent, and the verdicts on totals get it."""

Floats = NDArray[np.float64]


class _Trimmed(NamedTuple):
    mean: Floats
    deviations: Floats
    """Each replicate's share of the mean's error: their squares sum to its variance."""
    freedom: Floats


def assess_with_stalls(
    typical: pd.DataFrame, totals: pd.DataFrame, slowdowns: "pd.Series[float]", elsewhere: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `assess`, with whether each benchmark `stalls`; and the costs by which each was judged.

    A replicate's `typical` cost, that of its median round, is deaf to a neighbour, and also to a cost that comes now
    and then. That of its `totals` has both. A neighbour hits either side by chance, and a stall the same side always.
    """
    assessed = assess(typical, slowdowns, elsewhere)
    excess = assess(totals - typical, slowdowns, elsewhere, _TOTALS_SHARE)
    by_totals = assess(totals, slowdowns, elsewhere, _TOTALS_SHARE)
    cutoff = np.log1p(slowdowns.loc[typical.index]) / 2
    on_head = (excess["cost"] >= cutoff) & (excess["likely"] | excess["suspect"])
    # Doubtful stalls must not undo an alarm: base's have to be shown, and head's to raise it too.
    on_head &= (assessed["verdict"] != "slower") | (by_totals["verdict"] == "slower")
    on_head &= ~assessed["suspect"] | is_alarming(by_totals)
    stalls = on_head | (excess["verdict"] == "faster")
    chosen = pd.concat([assessed[~stalls], by_totals[stalls]]).loc[typical.index]
    return chosen.assign(stalls=stalls), typical.mask(stalls, totals, axis=0)


def assess(costs: pd.DataFrame, slowdowns: "pd.Series[float]", elsewhere: int = 0, share: float = 1) -> pd.DataFrame:
    """Each benchmark's `verdict`, `cost`, the `margin` of its interval, the `detectable` cost and its `replicates`;
    whether a loss is `likely`, and whether it is inconclusive but `suspect`.

    `elsewhere` counts the benchmarks of the same run that other shards hold, and `share` is that of the risk.
    """
    values, catch = costs.to_numpy(dtype=float), np.log1p(slowdowns.loc[costs.index].to_numpy(dtype=float))
    count, cutoff = np.isfinite(values).sum(axis=1), catch / 2
    mean, deviations, freedom = _trim(values)
    # One whose replicates never stray as far as its cut-off cannot raise an alarm, so it needs no share of the risk.
    at_risk = int((np.nansum(values**2, axis=1) >= count * cutoff**2).sum()) + elsewhere
    risk = share * FALSE_ALARMS / 2.0 ** (_look(count) + 1) / max(at_risk, 1)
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
    likely = mean > spread * stdtrit(np.maximum(freedom, 1), _LIKELY)
    is_no_accident = mean > spread * -stdtrit(np.maximum(freedom, 1), _SUSPECT_RISK / max(at_risk, 1))
    suspect = (is_no_accident & (mean >= SUSPECT * catch)) | (mean >= GLARING * catch)
    columns = {
        "verdict": verdict,
        "likely": likely,
        "suspect": suspect & (verdict == "inconclusive"),
        "cost": mean,
        "margin": margin,
        "detectable": detectable,
        "replicates": count,
    }
    return pd.DataFrame(columns, index=costs.index)


def next_looks(assessed: pd.DataFrame) -> dict[str, int]:
    """The stopping rule: how many replicates each benchmark whose verdict is still open should have next.

    An alarm at the first look is open too: eight replicates can fall on one side of a two-humped noise by chance.
    """
    look = _look(assessed["replicates"].to_numpy())
    unconfirmed = (assessed["verdict"] == "slower").to_numpy() & (look == 0)
    wanted = FIRST_LOOK * 2 ** (look + 1)
    is_open = (unconfirmed | (assessed["verdict"] == "inconclusive").to_numpy()) & (wanted <= LAST_LOOK)
    return dict(zip(assessed.index[is_open], wanted[is_open].tolist(), strict=True))


def is_alarming(assessed: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each benchmark's timing would keep the gate from passing."""
    return (assessed["verdict"] == "slower") | assessed["suspect"]


def most_suspect(assessed: pd.DataFrame, slowdowns: "pd.Series[float]") -> list[str]:
    """Of open benchmarks, those on which to spend the budget next, worst first."""
    size = assessed["cost"] / np.log1p(slowdowns.loc[assessed.index])
    tiers = is_alarming(assessed), size >= 1, size.notna()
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


def _look(count: NDArray[np.int_]) -> NDArray[np.int_]:
    """0 up to the first look, and one more for each doubling."""
    looks: NDArray[np.int_] = np.ceil(np.log2(np.maximum(count, FIRST_LOOK) / FIRST_LOOK)).astype(int)
    return looks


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
