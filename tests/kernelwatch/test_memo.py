import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis import memo, shifts
from kernelwatch.analysis.ragged import Rows

LENGTH = 50


@pytest.fixture
def searched(monkeypatch, tmp_path):
    """The number of points in each batch that is searched, where a batch is two series and all are remembered."""
    sizes, find_cuts = [], shifts.find_cuts
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(memo, "WORTH_KEEPING", 0)
    monkeypatch.setattr(shifts, "_BATCH", 3 * LENGTH)
    monkeypatch.setattr(
        shifts, "find_cuts", lambda values, *rest: sizes.append(len(values)) or find_cuts(values, *rest)
    )
    return sizes


def search(added=0, slowdown=0.03, pinned=()):
    """Four series with a step each, of which the first has `added` more points."""
    sizes = [LENGTH + added, LENGTH, LENGTH, LENGTH]
    series = [np.random.default_rng(at).normal(0.2 * (np.arange(size) >= 20), 0.01) for at, size in enumerate(sizes)]
    return shifts.find_shifts(
        np.concatenate(series), Rows(np.array(sizes)), np.full(4, slowdown), np.array(pinned, int)
    )


def assert_same(one, other):
    for name, table in vars(one).items():
        pd.testing.assert_frame_equal(table, getattr(other, name))


def test_only_the_batch_that_grew_is_searched_again(searched, monkeypatch):
    search()
    grown = search(added=1)
    assert searched == [100, 100, 101]
    assert grown.moves["cut"].tolist() == [20, 71, 121, 171]
    monkeypatch.setattr(memo, "_version", lambda: "a later search")
    assert_same(grown, search(added=1))
    assert sorted(searched[3:]) == [100, 101]


def test_every_input_counts(searched):
    search()
    assert search(slowdown=0.5).moves.empty
    assert 40 in search(pinned=[40]).levels["start"].tolist()


def test_a_damaged_memo_is_replaced_and_old_ones_go(searched, tmp_path, monkeypatch):
    first = search()
    for path in tmp_path.glob("searches/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert_same(first, search())
    assert_same(first, search())
    assert len(searched) == 4
    monkeypatch.setattr(memo, "BATCHES_KEPT", 1)
    monkeypatch.setattr(shifts, "_MOST_THREADS", 1)
    search(added=1)
    assert len(list(tmp_path.glob("searches/*"))) == 1
