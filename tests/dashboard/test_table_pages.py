"""The dashboard of a saved table, and of imported results."""

import random

import pandas as pd
import pytest

from kernelwatch.cli.app import run
from tests.dashboard.test_sweep_pages import lines


def stepped(commit):
    """`<b>slow</b>` is 20% slower from position 30 on."""
    noise = random.Random(0)
    rows = [
        (name, at, (1.2 if name != "flat" and at >= 30 else 1) * noise.gauss(1e-3, 2e-6), "seconds", commit(name, at))
        for name in ("<b>slow</b>", "flat")
        for at in range(60)
    ]
    return pd.DataFrame(rows, columns=["series", "position", "value", "unit", "commit"])


COMMITS = {
    "none": (lambda name, at: "", "#30"),
    "hashes": (lambda name, at: f"{at:02}ab" * 10, "30ab30ab"),
    "names": (lambda name, at: f"nightly-build-{at}", "nightly-build-30"),
    "own positions": (lambda name, at: f"{at + (name == 'flat'):02}ab" * 10, "30ab30ab #30"),
}


@pytest.mark.parametrize("kind", COMMITS)
def test_a_table_has_a_feed_and_a_figure_with_its_step(tmp_path, monkeypatch, kind):
    commit, label = COMMITS[kind]
    monkeypatch.chdir(tmp_path)
    stepped(commit).to_csv("times.csv", index=False)
    assert run(["dashboard", "times.csv", "--out", "site"]) == 0
    feed = (tmp_path / "site/regressions.xml").read_text()
    assert feed.count("<entry>") == 1
    assert f"&lt;b&gt;slow&lt;/b&gt; at {label}" in feed
    assert run(["plot", "times.csv", "--bench", "slow", "--out", "slow.svg"]) == 0
    assert "+20" in (tmp_path / "slow.svg").read_text()


@pytest.mark.parametrize("kind", COMMITS)
def test_a_tables_step_leads_to_its_page(visit, tmp_path, kind):
    commit, label = COMMITS[kind]
    stepped(commit).to_parquet(tmp_path / "times.parquet")
    visitor = visit(tmp_path / "times.parquet")
    page = visitor.follow(visitor.open().get_by_role("link", name="1 series became slower").first)
    text = page.locator("main").inner_text()
    assert label in page.locator("h1").inner_text()
    assert "<b>slow</b>" in text
    assert "kernelwatch accept" not in text
    assert "kernelwatch gate" not in visitor.go("compare").locator("main").inner_text()


def test_an_imported_diagonal_sweep_is_drawn_as_whole_lines(visit, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{size},{size},{4096 // size},{size},{2 * size}\n" for size in (128, 256, 512))
    (tmp_path / "mm.csv").write_text("M,N,batch,ours (GB/s),theirs (GB/s)\n" + rows)
    assert cli("import", "mm.csv", "--commit", "abcdef12", "--date", "2025-01-31").returncode == 0
    visitor = visit(tmp_path / ".asv/results")
    assert "kernelwatch record HEAD~10..HEAD" in visitor.open().locator("main").inner_text()
    assert "kernelwatch record" in visitor.go("compare").locator("main").inner_text()
    page = visitor.open("benchmark", name="mm [GB/s]")
    assert lines(page) == {"ours": [128, 256, 512], "theirs": [256, 512, 1024]}
    assert "Value against M=N" in page.locator("main").inner_text()
