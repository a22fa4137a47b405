"""Each series' latest result against its machine's ceilings. The pages and the figures only draw it."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Roofline:
    """The ceilings that one machine measured last. Intensities are in FLOP/byte."""

    peak_bytes: float
    peak_flops: dict[str, float]
    """By dtype."""
    no_flops_at: float | None
    no_bytes_at: float | None
    """A logarithmic axis has no zero and no infinity, so kernels without FLOPs or bytes are drawn here."""


def place_work(work: pd.DataFrame, series: pd.DataFrame) -> tuple[pd.DataFrame, dict[int, Roofline]]:
    """`work` with more columns, and the roofline of each machine and environment that has one, by its number.

    `share` is the least time that the ceilings allow, over the time taken. `x` and `y` are the series' place on the
    chart, in FLOP/byte and FLOP/s. `share`, `y` and the rates are NaN for a series that now fails.
    """
    latest = series.iloc[work["series"]].set_index(work.index)
    seconds = latest["value"].where(latest["value"] > 0)
    memory_floor, arithmetic_floor = _floor(work["bytes"], work["peakBytes"]), _floor(work["flops"], work["peakFlops"])
    floor = memory_floor.clip(lower=arithmetic_floor).where(arithmetic_floor.notna())
    work = work.assign(
        byteRate=work["bytes"].where(work["bytes"] > 0) / seconds,
        flopRate=work["flops"].where(work["flops"] > 0) / seconds,
        share=floor.where(floor > 0) / seconds,
        boundByMemory=(work["bytes"] > 0) & ~(arithmetic_floor > memory_floor),
        inCache=work["cached"] & (work["timer"] != "wall"),
        onRoofline=(floor > 0) & (work["peakBytes"] > 0) & (latest["health"] != "retired"),
        x=np.nan,
    )
    rooflines = {}
    placed = work.join(latest[["machineEnv", "runIndex"]])[work["onRoofline"]]
    for number in placed["machineEnv"].unique().tolist():
        rows = placed[placed["machineEnv"] == number].sort_values("runIndex", kind="stable")
        roofline = rooflines[number] = _roofline(rows)
        edges = {0: roofline.no_flops_at or np.nan, np.inf: roofline.no_bytes_at or np.nan}
        work.loc[rows.index, "x"] = (rows["flops"] / rows["bytes"]).replace(edges)
    # Without FLOPs, a mark lies as far below the memory ceiling as its bandwidth does.
    return work.assign(y=work["flopRate"].fillna(work["byteRate"] * work["x"])), rooflines


def _floor(amount: pd.Series, peak: pd.Series) -> pd.Series:
    """In seconds. Work of no amount needs no ceiling."""
    return (amount / peak.where(peak > 0)).where(amount > 0, 0)


def _roofline(oldest_first: pd.DataFrame) -> Roofline:
    peak_bytes = float(oldest_first.groupby("runIndex")["peakBytes"].max().iloc[-1])
    by_dtype = oldest_first[oldest_first["peakFlops"] > 0].groupby("dtype")["peakFlops"].last()
    intensities = oldest_first["flops"] / oldest_first["bytes"]
    drawn = [*intensities[(intensities > 0) & (intensities < np.inf)], *(by_dtype / peak_bytes)] or [1]
    return Roofline(
        peak_bytes=peak_bytes,
        peak_flops={str(dtype): peak for dtype, peak in by_dtype.items()},
        no_flops_at=10.0 ** math.floor(math.log10(min(drawn) / 2)) if (intensities == 0).any() else None,
        no_bytes_at=10.0 ** math.ceil(math.log10(max(drawn) * 2)) if (intensities == np.inf).any() else None,
    )
