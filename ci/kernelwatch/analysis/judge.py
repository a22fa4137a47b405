"""From a table of paired samples to a row for each benchmark."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.estimate import estimate_with_spikes
from kernelwatch.analysis.rules import SideStatus
from kernelwatch.errors import KernelwatchError
from kernelwatch.results.recording import COLUMNS, SIDES
from kernelwatch.series import Series
from kernelwatch.settings import SLOWDOWN

_BOUNDLESS = 50.0
"""Stands for the logarithm of a change to or from zero."""
_COLUMNS = ["benchmark", "verdict", "ratio", "low", "high", "base", "head", "replicates", "detectable"]


@dataclass(frozen=True)
class Statistics:
    table: pd.DataFrame
    """As `judge` returns it."""
    costs: pd.DataFrame
    """By series and replicate. `estimate` defines a cost."""
    estimates: pd.DataFrame


def judge(
    samples: pd.DataFrame, *, slowdown: float | Mapping[str, float] = SLOWDOWN, higher_is_better: Collection[str] = ()
) -> pd.DataFrame:
    """Judge a table `benchmark, replicate, side, round, value` of positive values, where `side` is `base` or `head`.

    Returns one row a benchmark: `benchmark, verdict, ratio, low, high` (head over base, with its interval), the median
    `base` and `head` values, the number of `replicates`, and the slowdown that was `detectable`. A missing value costs
    its round.

    Args:
        slowdown: the slowdown to catch, for all benchmarks or by name; 0.03 for any that is not named.
        higher_is_better: the names of benchmarks, such as throughputs, that are `slower` when their value falls.
            So is any whose unit is a rate, if the table has a column `unit`.
    """
    rates = [name for name, unit in units_of(samples).items() if Series(name, unit=unit).higher_is_better()]
    return judge_samples(samples, slowdown, [*_names(higher_is_better), *rates]).table


def units_of(samples: pd.DataFrame) -> dict[str, str]:
    """By benchmark, where a table has them."""
    if not {"benchmark", "unit"} <= set(samples):
        return {}
    given = samples[["benchmark", "unit"]].dropna().astype(str).query("unit != ''").drop_duplicates()
    if len(mixed := given[given.duplicated("benchmark", keep=False)].sort_values("benchmark", kind="stable")):
        (name, one), (_, other) = mixed.to_numpy()[:2]
        raise KernelwatchError(f"the samples of {name!r} are in both {one!r} and {other!r}; use one unit")
    return dict(given.to_numpy().tolist())


def table_statuses(samples: pd.DataFrame) -> dict[str, tuple[SideStatus, SideStatus]]:
    """What a saved table tells of each benchmark on base and on head."""
    statuses = {}
    for name, own in samples.groupby(samples["benchmark"].astype(str)):
        counts = own.groupby(["replicate", "side"])["value"].count().unstack("side").reindex(columns=list(SIDES))
        base, head = map(_side_status, (counts["base"], counts["head"]))
        # As in the gate, head may lose one replicate.
        lost = ((counts["base"] > 0) & (counts["head"] == 0)).sum()
        statuses[str(name)] = base, "nan" if lost > 1 else head
    return statuses


def judge_samples(
    samples: pd.DataFrame,
    slowdown: float | Mapping[str, float],
    higher_is_better: Collection[str],
    may_be_negative: Collection[str] = (),
    in_other_shards: int = 0,
) -> Statistics:
    """`may_be_negative` names the benchmarks, such as counts, whose values may be zero or negative."""
    samples = _validated(samples, may_be_negative)
    values = samples.set_index(COLUMNS[:-1])["value"].unstack("side").reindex(columns=list(SIDES))
    medians = values.groupby("benchmark").median()
    names = medians.index.to_series()
    sign = pd.Series(np.where(names.isin(_names(higher_is_better)), -1, 1), index=names.index)
    # Within a round both sides saw the same machine, so the ratio is taken first.
    replicates = _log_ratios(values.dropna()).groupby(["benchmark", "replicate"]).median().unstack("replicate")
    typical = replicates.mul(sign.loc[replicates.index], axis=0)
    totals = _total_costs(values.dropna(), sign).reindex_like(typical).fillna(typical)
    estimates, costs = estimate_with_spikes(typical, totals, _slowdowns(slowdown, names), in_other_shards)

    # Where the cost comes now and then, the two medians would look alike.
    spiking = estimates.index[estimates["spikes"]]
    medians.loc[spiking] = values.groupby("benchmark").mean().loc[spiking]
    table = estimates.reindex(names.index).join(medians)
    table["replicates"] = table["replicates"].fillna(0).astype(int)
    ran = {side: names.isin(samples.loc[samples["side"] == side, "benchmark"]) for side in SIDES}
    unpaired: dict[str, Any] = {"added": ~ran["base"], "removed": ~ran["head"], "failed": table["replicates"] == 0}
    table["verdict"] = np.select(list(unpaired.values()), list(unpaired), table["verdict"].to_numpy(dtype=object))
    change = (table["cost"] * sign).mask((costs.abs() >= _BOUNDLESS).any(axis=1).reindex(names.index, fill_value=False))
    margin, detectable = (table[column].clip(upper=_BOUNDLESS) for column in ("margin", "detectable"))
    table = table.assign(ratio=np.exp(change), low=np.exp(change - margin), high=np.exp(change + margin))
    table["detectable"] = np.expm1(detectable)
    return Statistics(table.reset_index()[_COLUMNS], costs, estimates)


def _side_status(counts: "pd.Series[float]") -> SideStatus:
    return "measured" if counts.sum() else "nan" if counts.notna().any() else "absent"


def _log_ratios(values: pd.DataFrame) -> "pd.Series[float]":
    """Positive where head's value is greater, whatever their signs."""
    base, head = (values[side].to_numpy(dtype=float) for side in SIDES)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = np.where(np.sign(base) == np.sign(head), np.abs(np.log(head / base)), _BOUNDLESS)
    return pd.Series(np.where(base == head, 0.0, np.sign(head - base) * size), index=values.index)


def _total_costs(values: pd.DataFrame, sign: "pd.Series[float]") -> pd.DataFrame:
    """Each replicate's cost by the sums of its rounds; NaN unless all its values are positive."""
    turned = sign.loc[values.index.get_level_values("benchmark")].to_numpy()
    # Rates do not add up, but the times behind them do.
    times = values.where(values > 0).pow(turned, axis=0)
    groups = ["benchmark", "replicate"]
    sums = times.groupby(groups).sum().where(times.notna().groupby(groups).all())
    return (sums["head"] / sums["base"]).map(math.log).unstack("replicate")


def _names(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _slowdowns(slowdown: float | Mapping[str, float], names: "pd.Series[str]") -> "pd.Series[float]":
    given = [slowdown.get(name, SLOWDOWN) if isinstance(slowdown, Mapping) else slowdown for name in names]
    if bad := [one for one in given if not (isinstance(one, int | float) and 0 < one < np.inf)]:
        raise KernelwatchError(f"the slowdown to catch must be a positive number, such as 0.03, not {bad[0]!r}")
    return pd.Series(given, index=names.index, dtype=float)


def _validated(samples: pd.DataFrame, may_be_negative: Collection[str]) -> pd.DataFrame:
    if missing := [column for column in COLUMNS if column not in samples]:
        raise KernelwatchError(f"the samples lack the column {', '.join(missing)}; they need {', '.join(COLUMNS)}")
    keys = COLUMNS[:-1]
    value = pd.to_numeric(samples["value"], errors="coerce").astype(float)
    usable = np.isfinite(value) & ((value > 0) | samples["benchmark"].isin(list(may_be_negative)))
    faults = {
        "lacks its benchmark, replicate, side or round": samples[keys].isna().any(axis=1),
        "has a side other than base or head": ~samples["side"].isin(SIDES),
        "has a value that is not a positive number": samples["value"].notna() & ~usable,
        "repeats an earlier one": samples.duplicated(keys),
    }
    for fault, rows in faults.items():
        if rows.any():
            row = samples.loc[rows.to_numpy(), COLUMNS].iloc[0]
            raise KernelwatchError(f"a sample {fault}: {', '.join(f'{key}={cell}' for key, cell in row.items())}")
    return samples[keys].astype({"benchmark": str, "side": str}).assign(value=value)
