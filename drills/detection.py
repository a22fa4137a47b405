"""`make detection`: how well changes are found in simulated series, and in real noise if a folder of it is given.

python -m drills.detection [--seed N] [--count N] [FOLDER]

FOLDER holds `series.parquet` (series, position, value), `truth.parquet` (series, position, ratio) with the steps that
are in them, and `weights.parquet` (series, position, weight) with asv's weights.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import typer
from numpy.random import Generator

from drills.noises import NOISES
from drills.shapes import SHAPES, Noise, Shape, gaussian, plant
from kernelwatch.analysis.detect import detect_changes
from kernelwatch.analysis.log_scale import to_log_scale
from kernelwatch.analysis.ragged import Floats, Rows
from kernelwatch.settings import SLOWDOWN

_TOLERANCE = 2
_TIP_DEVIATIONS = 10
_SHORTEST_PREFIX = 30


class Real(NamedTuple):
    """A steady stretch: the logarithms of its values, and the widths of their intervals."""

    logs: Floats
    widths: Floats


def find(series: Sequence[Floats], widths: Sequence[Floats] | None = None) -> pd.DataFrame:
    """The changes in some series of values, with points counted within each `series`."""
    rows = Rows(np.array([len(one) for one in series]))
    values, _ = to_log_scale(np.concatenate(series), rows)
    thresholds = np.full(len(rows), np.log1p(SLOWDOWN))
    changes = detect_changes(values, rows, thresholds, widths=np.concatenate(widths) if widths else None).changes
    row = rows.row_of(changes["point"].to_numpy())
    within = {name: changes[name] - rows.starts[row] for name in ("point", "earliest", "latest")}
    return changes.assign(series=row, **within)


def share_found(changes: pd.DataFrame, points: Sequence[int]) -> float:
    """Of one slowdown in each series."""
    steps = changes[changes["is_step"] & (changes["delta"] > 0)]
    is_near = (steps["point"] - np.array(points)[steps["series"]]).abs() <= _TOLERANCE
    return steps["series"][is_near].nunique() / len(points)


def noise_rates(random: Generator, noise: str, count: int) -> tuple[float, float, float, float]:
    """False alarms in 1,000 points; the share of 5% steps found; and of those, how many the two intervals cover."""
    size = np.log(1.05)
    alarms = (find(list(np.exp(NOISES[noise](random, (count, 150)))))["delta"] > 0).sum() / (count * 0.15)
    changes = find(list(np.exp(NOISES[noise](random, (count, 150)) + size * (np.arange(150) >= 90))))
    near = changes[changes["is_step"] & (changes["delta"] > 0) & ((changes["point"] - 90).abs() < 15)]
    sized, ranged = (near["delta"] - size).abs() <= near["margin"], (near["earliest"] <= 90) & (near["latest"] >= 90)
    return alarms, share_found(near, [90] * count), sized.mean(), ranged.mean()


def large_steps_found(random: Generator, shapes: Sequence[Shape], count: int, noise: Noise = gaussian) -> float:
    series, points = zip(*(plant(random, shapes, noise) for _ in range(count)), strict=True)
    return share_found(find(series), points)


def tip_rates(real: Sequence[Real], with_widths: bool) -> tuple[float, float, float]:
    """Each stretch is cut off at each result in turn. False tips per 1,000, slower and either way; and jumps found."""
    slower = either = found = count = 0
    for logs, widths in real:
        stops = range(_SHORTEST_PREFIX, len(logs) + 1)
        own_widths = [widths[:stop] for stop in stops] if with_widths else None
        quiet = find([np.exp(logs[:stop]) for stop in stops], own_widths).query("is_tip")
        jump = _TIP_DEVIATIONS * logs.std()
        jumped = find([np.exp(np.r_[logs[: stop - 1], logs[stop - 1] + jump]) for stop in stops], own_widths)
        found += (jumped["is_tip"] & (jumped["delta"] > 0)).sum()
        slower, either, count = slower + (quiet["delta"] > 0).sum(), either + len(quiet), count + len(stops)
    return 1000 * slower / count, 1000 * either / count, found / count


def read_real(folder: Path) -> list[Real]:
    """The series that have weights, with their steps taken out."""
    series, weights, truth = (pd.read_parquet(folder / f"{name}.parquet") for name in ("series", "weights", "truth"))
    table = series[series["series"].isin(weights["series"])].merge(weights, how="left")
    table = table.merge(truth[["series", "position", "ratio"]], how="left").sort_values(["series", "position"])
    return [
        Real(
            (np.log(one["value"]) - np.log(one["ratio"].fillna(1)).cumsum()).to_numpy(),
            (2 / one["weight"] / one["value"]).to_numpy(),
        )
        for _, one in table.groupby("series", observed=True)
    ]


def _drawn_from(real: Sequence[Real]) -> Noise:
    """Noise from a stretch with a standard deviation under 2%, beside which a step of 10% is large."""
    quiet = [logs - np.median(logs) for logs, _ in real if logs.std() < 0.02]

    def noise(random: Generator, length: int) -> Floats:
        long_enough = [one for one in quiet if len(one) >= length]
        logs = long_enough[random.integers(len(long_enough))]
        return np.array(logs[random.integers(len(logs) - length + 1) :][:length])

    return noise


def main(folder: Annotated[Path | None, typer.Argument()] = None, seed: int = 2024, count: int = 4000) -> None:
    random, real = np.random.default_rng(seed), read_real(folder) if folder else []
    print(
        "| Noise | False alarms per 1,000 results | Steps found | Size within the interval | Commit within the range |"
    )
    for name in NOISES:
        print("| {} | {:.2f} | {:.1%} | {:.1%} | {:.1%} |".format(name, *noise_rates(random, name, count)), flush=True)
    print("\n| Beside a large step | Found in Gaussian noise | Found in real noise |")
    for name, shapes in SHAPES.items():
        noises = [gaussian, _drawn_from(real)] if real else [gaussian]
        print(f"| {name} |", *(f"{large_steps_found(random, shapes, count, one):.1%} |" for one in noises), flush=True)
    if real:
        print("\n| Results | False tips per 1,000, slower | Either way | Jumps of 10 standard deviations found |")
        for name, with_widths in ("With asv's intervals", True), ("Values alone", False):
            print("| {} | {:.2f} | {:.2f} | {:.1%} |".format(name, *tip_rates(real, with_widths)), flush=True)


if __name__ == "__main__":
    typer.run(main)
