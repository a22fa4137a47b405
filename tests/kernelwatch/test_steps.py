"""The detector on simulated series. `make detection` gives the rates in full."""

import numpy as np
import pytest
from scipy.stats import rankdata

from drills import detection
from drills.noises import NOISES
from drills.shapes import SHAPES
from kernelwatch.analysis import detect, search_cache
from kernelwatch.analysis.ragged import Rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def nothing_is_cached(monkeypatch):
    monkeypatch.setattr(search_cache, "WORTH_KEEPING", np.inf)


# The most false alarms, the least share found, and the least share covered.
HARD = {
    "Gaussian, 3%": (0.2, 0.75, 0.9),
    "The same in streaks": (0.6, 0.9, 0.9),
    "Modes of 0.1% in longer streaks": (2, 0.7, 0.8),
    "1.5%, correlated at 0.8": (0.6, 0.35, 0.9),
}


def find(logs):
    """The changes in a matrix with a series in each row."""
    return detection.find(list(np.exp(logs)))


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_quiet_and_a_step_in_it_is_found(noise):
    alarms, placed, sized, ranged = detection.noise_rates(np.random.default_rng(2024), noise, 150)
    most_alarms, least_placed, least_covered = HARD.get(noise, (0.2, 0.9, 0.9))
    assert alarms < most_alarms
    assert placed > least_placed
    assert min(sized, ranged) > least_covered


@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_step_is_found_whatever_lies_beside_it(shape):
    assert detection.large_steps_found(np.random.default_rng(77), SHAPES[shape], 200) >= 0.96


@pytest.mark.parametrize("length", [12, 40, 200])
def test_a_jump_of_ten_deviations_at_the_tip_is_found_and_noise_is_not(length):
    logs = np.random.default_rng(12).normal(0, 0.01, (1000, length))
    assert find(logs)["is_tip"].sum() <= 1
    logs[:, -1] += 0.1
    assert find(logs)["is_tip"].sum() >= (950 if length > 12 else 850)


@pytest.mark.parametrize(("usual", "own", "is_tip"), [(0.01, 0.02, True), (0.01, 0.5, False), (0.5, 0.5, True)])
def test_a_result_whose_own_interval_is_unusually_wide_is_no_tip(usual, own, is_tip):
    values = np.r_[np.random.default_rng(13).normal(1, 0.005, 50), 1.3]
    assert detection.find([values], [np.r_[np.full(50, usual), own]])["is_tip"].any() == is_tip


def test_steps_that_follow_closely_are_all_found():
    random = np.random.default_rng(1)
    points = np.arange(7, 100, 7)
    signs = np.where(np.arange(len(points)) % 3, 1, -1)
    level = ((np.arange(105)[:, None] >= points) * signs * 0.2).sum(axis=1)
    changes = find(level + random.normal(0, 0.005, (10, 105)))
    assert changes["point"].tolist() == 10 * points.tolist()
    assert changes["delta"].to_numpy() == pytest.approx(np.tile(0.2 * signs, 10), abs=0.02)


def test_a_brief_segment_is_found_in_a_long_series_but_two_outliers_only_at_the_tip():
    logs = np.random.default_rng(2).normal(0, 0.005, (2, 2000))
    logs[0, 700:704] += 0.3
    logs[1, [700, 701, 1998, 1999]] += 0.3
    assert find(logs)[["series", "point", "is_tip"]].to_numpy().tolist() == [[0, 700, 0], [0, 704, 0], [1, 1998, 1]]


def test_a_small_step_does_not_hide_a_large_one_just_after_it():
    logs = np.random.default_rng(9).normal(0, 0.02, (200, 33))
    logs += np.repeat([0, 0.2, 0.7, 3.3, 3.275], [5, 1, 2, 4, 21])
    assert find(logs).query("delta > 2")["point"].tolist() == [8] * 200


def test_an_outlier_does_not_hide_a_short_segment():
    logs = np.random.default_rng(10).normal(0, 0.005, (20, 60)) + np.repeat([0, 0.4, 0.8], [44, 8, 8])
    logs[:, [48, 57]] += 0.6
    assert find(logs)["point"].tolist() == [44, 52] * 20


def test_a_step_to_a_much_noisier_level_is_found():
    logs = np.random.default_rng(3).normal(0, 0.001, (20, 46))
    logs[:, 40:] += np.random.default_rng(4).normal(2, 0.1, (20, 6))
    assert find(logs)["point"].tolist() == [40] * 20


@pytest.mark.parametrize("noise", [0, 0.002, 0.01])
def test_a_slope_is_one_drift_and_a_step_on_it_is_a_step(noise):
    slope = np.linspace(0, 0.12, 200) + np.random.default_rng(5).normal(0, noise, (10, 200))
    changes = find(slope)
    assert changes["is_step"].tolist() == [False] * 10
    assert changes["delta"].between(0.09, 0.13).all()
    assert (changes["latest"] - changes["earliest"] > 140).all()
    assert find(slope + 0.2 * (np.arange(200) >= 100)).query("is_step")["point"].tolist() == [100] * 10


@pytest.mark.parametrize("slope", [0.0005, 0.001])
def test_a_slope_is_not_counted_into_the_step_on_it(slope):
    logs = (
        slope * np.arange(120) + 0.06 * (np.arange(120) >= 60) + np.random.default_rng(11).normal(0, 0.005, (200, 120))
    )
    steps = find(logs).query("is_step and point == 60")
    assert len(steps) > 150 and ((steps["delta"] - 0.06).abs() <= steps["margin"]).mean() > 0.8


@pytest.mark.parametrize(("ratio", "length", "noise"), [(1.4, 30, 0.01), (1.4, 30, 0.02), (2, 60, 0.02)])
def test_a_steep_slope_blames_no_commit(ratio, length, noise):
    levels = np.r_[np.ones(20), np.linspace(1, ratio, length), np.full(20, ratio)]
    changes = find(np.log(levels) + np.random.default_rng(14).normal(0, noise, (50, len(levels))))
    assert changes["is_step"].sum() <= 1 and changes["series"].nunique() == 50


@pytest.mark.parametrize(("noise", "length"), [(0.05, 15), (0.05, 100), (0.1, 100)])
def test_heavy_noise_makes_no_large_steps(noise, length):
    changes = find(np.random.default_rng(15).normal(0, noise, (500, length)))
    assert (changes["delta"] > 0).sum() <= 3


def test_two_rounded_values_rarely_make_a_step():
    changes = find(np.log(np.random.default_rng(16).integers(10, 12, (1000, 15))))
    assert (changes["delta"] > 0).sum() <= 30


def test_small_steps_are_silent_until_they_add_up():
    noise = np.random.default_rng(6).normal(0, 0.001, (1, 160))
    assert find(noise + 0.012 * (np.arange(160) // 80)).empty
    (drift,) = find(noise + 0.012 * (np.arange(160) // 40)).itertuples()
    assert (drift.is_step, drift.delta) == (False, pytest.approx(0.036, abs=0.003))


def test_a_series_does_not_depend_on_its_neighbours(monkeypatch):
    random = np.random.default_rng(7)
    logs = random.normal(0, 0.01, (12, 80)) + random.normal(0, 5, (12, 1))
    logs += 0.08 * (np.arange(80) >= random.integers(5, 75, (12, 1)))
    together = find(logs)
    monkeypatch.setattr(detect, "_BATCH_POINTS", 1)
    apart = find(logs)
    assert together["point"].tolist() == apart["point"].tolist() and len(apart) == 12
    assert together["delta"].to_numpy() == pytest.approx(apart["delta"].to_numpy())


def test_ragged_rows_agree_with_numpy():
    random = np.random.default_rng(8)
    rows = Rows(random.integers(1, 12, 40))
    values = random.integers(-4, 5, rows.sizes.sum()) / 4
    each = np.split(values, rows.stops[:-1])
    assert rows.quantiles(values, 0.3)[0] == pytest.approx([np.quantile(row, 0.3) for row in each])
    assert rows.ranks(values) == pytest.approx(np.concatenate([(rankdata(row) - 0.5) / len(row) - 0.5 for row in each]))
    assert rows.cumsum(values) == pytest.approx(np.concatenate(list(map(np.cumsum, each))))
    assert (rows.argmax(values) - rows.starts).tolist() == list(map(np.argmax, each))
