"""The compare page gives Python's verdicts, and none of its own."""

import json
import re

import numpy as np
import pytest

from kernelwatch.analysis.findings import find_changes
from kernelwatch.results.history import read_history
from tests.kernelwatch.levels import compare_levels
from tests.kernelwatch.test_changes import COUNT, commit, level, switch, write

expect = pytest.importorskip("playwright.sync_api").expect


def first(count):
    return list(map(commit, range(count)))


def verdicts(visitor, base, head):
    visitor.go("compare", base=commit(base), head=commit(head))
    return {row["benchmark"]: row["verdict"] for row in visitor.download_csv()}


@pytest.mark.parametrize("steady", [5, 9, 20])
def test_two_slow_results_after_steady_ones_are_slower(visit, tmp_path, steady):
    series = {"s.a": level((steady, 1.3)), "s.b": level(seed=1)}
    visitor = visit(write(tmp_path / "results", series, hashes=first(steady + 2)))
    page = visitor.open()
    assert verdicts(visitor, steady - 1, steady + 1) == {"s.a": "slower", "s.b": "unchanged"}
    assert verdicts(visitor, steady + 1, 0) == {"s.a": "faster", "s.b": "unchanged"}
    expect(visitor.rows("Comparison").first).to_contain_text("Unconfirmed")
    expect(page.locator("main :is(.bad, .good)")).to_have_count(0)


def test_a_few_noisy_results_are_too_few_to_tell(visit, tmp_path):
    visitor = visit(write(tmp_path / "results", {"s.a": [1.0, 1.06, 0.93, 1.09]}, hashes=first(4)))
    page = visitor.open("compare")
    expect(visitor.rows("Comparison")).to_have_text([re.compile("Too few to tell")])
    expect(page.locator("main .bad")).to_have_count(0)
    assert [row["verdict"] for row in visitor.download_csv()] == ["too few to tell"]


def test_only_a_series_that_has_left_the_suite_is_removed(visit, tmp_path):
    results = write(tmp_path / "results", {name: level() for name in ("s.kept", "s.not_run", "s.gone", "s.late")})
    absent = {5: ["s.late"], 30: ["s.not_run"], 33: ["s.kept", "s.not_run", "s.late"]}
    for index, path in enumerate(sorted((results / "rig").glob("*.json"))):
        document = json.loads(path.read_text())
        for name in {*absent.get(index, []), *["s.gone"] * (index > 25), *["s.late"] * (index < 5)}:
            del document["results"][name]
        path.write_text(json.dumps(document))
    listing = json.loads((results / "benchmarks.json").read_text())
    (results / "benchmarks.json").write_text(json.dumps({name: listing[name] for name in listing.keys() - {"s.gone"}}))
    visitor = visit(results)
    visitor.open()
    assert verdicts(visitor, 2, 30) == {
        "s.kept": "unchanged",
        "s.not_run": "not measured",
        "s.gone": "removed",
        "s.late": "added",
    }
    assert verdicts(visitor, 30, 31)["s.not_run"] == "not measured"
    for base, head in (20, 33), (33, 20):
        assert set(verdicts(visitor, base, head).values()) == {"not measured"}
        expect(visitor.page.locator("main")).not_to_contain_text(re.compile("Removed|Added"))


def test_every_verdict_is_pythons(visit, tmp_path):
    chance, series = np.random.default_rng(0), {"s.zero": switch(12, 0, 5), "s.short": switch(33, float("nan"), 1.0)}
    for seed in range(40):
        steps = [(chance.integers(3, COUNT), chance.choice([0.7, 0.97, 1.02, 1.05, 1.5])) for _ in range(seed % 3)]
        values = level(*steps, noise=chance.choice([0.001, 0.01, 0.06]), seed=seed)
        values[chance.integers(COUNT)] *= chance.choice([1, 2])
        series[f"s.n{seed}"] = values
    history = read_history(write(tmp_path / "results", series), pytest.fail)
    levels, visitor, seen = find_changes(history).levels, visit(tmp_path / "results"), set()
    words = {"higher": "slower", "lower": "faster", "same": "unchanged", None: "too few to tell"}
    visitor.open()
    for base, head in [(33, 35), (35, 34), *chance.integers(COUNT, size=(10, 2)).tolist()]:
        shown = verdicts(visitor, base, head)
        for number, name in history.series["name"].items():
            if not np.isnan(series[name][base] + series[name][head]):
                rise = compare_levels(levels, number, base, head)
                assert shown[name] == words[rise]
                seen.add(shown[name])
    assert len(seen) == 4


def test_what_broke_between_the_two_comes_before_what_was_broken_already(visit, tmp_path):
    visitor = visit(write(tmp_path / "results", {"s.a": switch(10, 1.0, None), "s.b": switch(COUNT - 1, 1.0, None)}))
    visitor.open("compare")
    expect(visitor.rows("Comparison")).to_contain_text(["s.b", "s.a"])
