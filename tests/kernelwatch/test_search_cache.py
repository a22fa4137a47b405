import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis import detect, search_cache
from kernelwatch.analysis.ragged import Rows

LENGTH = 50


@pytest.fixture
def searched(monkeypatch, tmp_path):
    """The number of points in each batch that is searched, where a batch is two series and all are cached."""
    sizes, find_change_points = [], detect.find_change_points
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(search_cache, "WORTH_KEEPING", 0)
    monkeypatch.setattr(detect, "_BATCH_POINTS", 3 * LENGTH)
    monkeypatch.setattr(
        detect,
        "find_change_points",
        lambda values, *rest: sizes.append(len(values)) or find_change_points(values, *rest),
    )
    return sizes


def search(added=0, slowdown=0.03, known=()):
    """Four series with a step each, of which the first has `added` more points."""
    sizes = [LENGTH + added, LENGTH, LENGTH, LENGTH]
    series = [np.random.default_rng(at).normal(0.2 * (np.arange(size) >= 20), 0.01) for at, size in enumerate(sizes)]
    return detect.detect_changes(
        np.concatenate(series), Rows(np.array(sizes)), np.full(4, slowdown), np.array(known, int)
    )


def assert_same(one, other):
    for tables in zip(one, other, strict=True):
        pd.testing.assert_frame_equal(*tables)


def test_only_the_batch_that_grew_is_searched_again(searched, monkeypatch):
    search()
    grown = search(added=1)
    assert searched == [100, 100, 101]
    assert grown.changes["point"].tolist() == [20, 71, 121, 171]
    monkeypatch.setattr(search_cache, "_version", lambda: b"a later search")
    assert_same(grown, search(added=1))
    assert sorted(searched[3:]) == [100, 101]


def test_every_input_counts(searched):
    search()
    assert search(slowdown=0.5).changes.empty
    assert 40 in search(known=[40]).segments["start"].tolist()


def test_a_damaged_entry_is_replaced_and_old_ones_go(searched, tmp_path, monkeypatch):
    first = search()
    for path in tmp_path.glob("searches/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert_same(first, search())
    assert_same(first, search())
    assert len(searched) == 4
    monkeypatch.setattr(search_cache, "BATCHES_KEPT", 1)
    monkeypatch.setattr(detect, "_MOST_THREADS", 1)
    search(added=1)
    assert len(list(tmp_path.glob("searches/*"))) == 1
