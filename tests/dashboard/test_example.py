"""The recorded history that `make example` shows."""

import os
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/h100-history"


@pytest.fixture
def results(tmp_path, monkeypatch):
    """A copy with no repository around it, as in a download of the source."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(EXAMPLE, tmp_path / "results")


def test_the_example_has_steps_with_causes_and_counts_no_skipped_series(results, cli):
    done = cli("changes", results)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("1 open, 1 unconfirmed, 4 improved in 12 series over 12 commits\n")
    assert done.stdout.count("source: code") == 5
    assert "5 kernels → 3" in done.stdout.partition("c3c5bcb7")[2].partition("track_vocab_softmax")[0]
    assert cli("changes", results, "--bench", "vocab_softmax").stdout.endswith("in 1 series over 12 commits\n")


def test_show_takes_the_last_measured_of_a_checkout_until_another_is_written(results, cli):
    (oldest,) = results.glob("*/0e8eb204*[0-9].json")
    for path in results.rglob("*"):
        os.utime(path, (1000, 1000))
    for seconds, commit in ((1001, "bfd2f65b"), (2000, "0e8eb204")):
        os.utime(oldest, (seconds, seconds))
        assert commit in cli("show", results).stdout


def test_the_examples_site_shows_its_regression_with_the_code_that_changed(results, visit):
    visitor = visit(results)
    page = visitor.open()
    assert page.inner_text("h1") == "1 open regression"
    assert visitor.rows("Benchmarks").count() == 12
    event = page.locator(".event").first
    assert all(text in event.inner_text() for text in ("+5.7%", "track_cat3", "loads 40 → 33"))
    assert "tl.load" in visitor.follow(event.locator("h3 a")).inner_text("pre")
