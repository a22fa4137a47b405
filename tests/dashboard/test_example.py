"""The recorded history that `make example` shows."""

import os
import shutil
from pathlib import Path

import pytest

from tests.dashboard.visitor import Visitor

EXAMPLE = Path(__file__).parents[2] / "examples/h100-history"


@pytest.fixture
def results(tmp_path, monkeypatch):
    """A copy with no repository around it, as in a download of the source."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(EXAMPLE, tmp_path / "results")


def test_the_example_has_steps_with_causes_and_counts_no_skipped_series(results, cli):
    done = cli("changes", results)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("0 open, 4 improved in 12 series over 12 commits\n")
    assert done.stdout.count("source: code") == 4
    assert "5 kernels → 3" in done.stdout.partition("c3c5bcb7")[2].partition("track_vocab_softmax")[0]
    assert cli("changes", results, "--bench", "vocab_softmax").stdout.endswith("in 1 series over 12 commits\n")


def test_show_takes_the_last_measured_of_a_checkout_until_another_is_written(results, cli):
    (oldest,) = results.glob("*/0e8eb204*[0-9].json")
    for path in results.rglob("*"):
        os.utime(path, (1000, 1000))
    for seconds, commit in ((1001, "bfd2f65b"), (2000, "0e8eb204")):
        os.utime(oldest, (seconds, seconds))
        assert commit in cli("show", results).stdout


def test_the_examples_site_shows_a_step_with_the_code_that_changed(results, cli, browser, tmp_path):
    assert cli("dashboard", results, "--out", "site").returncode == 0
    visitor = Visitor(browser, f"{(tmp_path / 'site').as_uri()}/")
    visitor.open()
    assert visitor.rows("Benchmarks").count() == 12
    text = visitor.open("benchmark", name="index0_loads.track_vocab_softmax").locator("main").inner_text()
    assert "5 kernels → 3" in text and "tl.arange(0, 4096)" in text
    assert visitor.faults == []
