"""The overview agrees with `kernelwatch changes`, and gives no all-clear for what was not seen."""

import json
import re
import shlex

import pytest

from tests.dashboard.test_states import LAST, new_project
from tests.dashboard.visitor import PHONE
from tests.kernelwatch.test_changes import COUNT, commit, level, switch, write

expect = pytest.importorskip("playwright.sync_api").expect
STEADY = {"s.a": level(), "s.b": level(seed=1)}


def result_file(results, index):
    return results / "rig" / f"{commit(index)[:8]}-py.json"


def leave_out(results, name, indexes):
    for path in (result_file(results, index) for index in indexes):
        document = json.loads(path.read_text())
        del document["results"][name]
        path.write_text(json.dumps(document))


def test_an_open_slowdown_that_is_not_from_the_code_is_amber_and_unresolved(visit, cli, tmp_path):
    results = write(tmp_path / "results", {"s.a": {"solder": level((20, 1.5)), "eager": level((20, 1.5), seed=1)}})
    assert "1 open in" in cli("changes", results).stdout
    visitor = visit(results)
    expect(visitor.open().locator(".verdict.warn h1")).to_have_text("1 slowdown not from the code")
    expect(visitor.go("changes").locator(".event")).to_contain_text(["Machine"])
    expect(visitor.go("benchmark", name="s.a").locator(".stats")).not_to_contain_text("Open regression")


@pytest.mark.parametrize(
    ("spoil", "doubt"),
    [
        (lambda results: leave_out(results, "s.a", [LAST]), "1 series is missing from the latest run"),
        (lambda results: leave_out(results, "s.a", range(25, COUNT)), "1 series is missing from the latest run"),
        (lambda results: result_file(results, LAST).write_text("{"), "1 file could not be read"),
        (
            lambda results: write(results, STEADY, machine="gpu", hashes=list(map(commit, range(20)))),
            "1 environment has stopped reporting",
        ),
    ],
)
def test_results_that_are_missing_are_no_all_clear(visit, tmp_path, spoil, doubt):
    spoil(results := write(tmp_path / "results", STEADY))
    expect(visit(results).open().locator(".verdict.warn h1")).to_have_text(f"No open regressions, but {doubt}")


def test_a_series_that_failed_and_then_was_not_run_is_still_failing(visit, cli, tmp_path):
    results = write(tmp_path / "results", STEADY | {"s.c": switch(20, 1.0, None)})
    leave_out(results, "s.c", range(25, COUNT))
    write(results, STEADY | {"s.c": switch(10, 1.0, None)}, machine="gpu", hashes=list(map(commit, range(20))))
    assert "2 failing" in cli("changes", results).stdout
    visitor = visit(results)
    expect(visitor.open().locator(".stat", has_text="Failing").locator("b")).to_have_text("2")
    expect(visitor.rows("Needs attention").first).to_contain_text(re.compile("Failing.*s.c 2 series"))


def test_a_failure_on_a_machine_that_stopped_long_ago_is_retired_here_too(visit, cli, tmp_path):
    results = write(tmp_path / "results", STEADY | {"s.c": switch(20, 1.0, None)})
    write(results, STEADY | {"s.c": switch(10, 1.0, None)}, machine="gpu", hashes=list(map(commit, range(15))))
    assert "1 failing, 1 retired" in cli("changes", results).stdout
    expect(visit(results).open().locator(".stat", has_text="Failing").locator("b")).to_have_text("1")


def test_a_failure_is_named_by_its_range_and_settled_by_accepting_it(visit, cli, tmp_path, monkeypatch):
    hashes = new_project(tmp_path / "toy", {"main": (None, 2 * COUNT)})["main"][::2]
    write(tmp_path / "toy/results", STEADY | {"s.c": switch(20, 1.0, None)}, hashes=hashes)
    monkeypatch.chdir(tmp_path / "toy")
    visitor, span = visit(tmp_path / "toy"), f"{hashes[19][:8]} → {hashes[20][:8]}"
    visitor.open()
    expect(visitor.rows("Needs attention")).to_contain_text([span])
    tile = visitor.go("benchmark", name="s.c").locator(".stat", has_text="Failing")
    expect(tile).to_contain_text(span)
    _, *words, _ = shlex.split(visitor.follow(tile).locator("code", has_text="kernelwatch accept").text_content())
    assert cli(*words, "Needs a newer driver").returncode == 0
    visitor = visit(tmp_path / "toy")
    expect(visitor.open().locator(".verdict.good h1")).to_have_text("No open regressions")
    expect(visitor.rows("Benchmarks").filter(has_text="s.c")).to_contain_text("Known broken")


def test_a_failures_range_and_state_are_in_view_on_a_phone(visit, tmp_path):
    hashes = new_project(tmp_path / "toy", {"main": (None, 2 * COUNT)})["main"][::2]
    write(tmp_path / "toy/results", {"model_benchmarks.ModelCreate.time_create": switch(20, 1.0, None)}, hashes=hashes)
    visitor = visit(tmp_path / "toy", **PHONE)
    visitor.open()
    row = visitor.rows("Needs attention")
    assert re.search(f"Failing.*{hashes[19][:8]} → {hashes[20][:8]}", row.inner_text(), re.S)
    assert row.evaluate("row => row.getBoundingClientRect().right <= innerWidth")


def test_a_size_is_called_the_largest_only_among_those_in_its_state(visit, tmp_path):
    series = {"s.undone": level((10, 3), (20, 1 / 3)), "s.a": level((10, 1.2), seed=1), "s.b": level((10, 1.1), seed=2)}
    page = visit(write(tmp_path / "results", series)).open()
    expect(page.locator(".event .size").first).to_have_text(re.compile(r"\+(19|20)\.\d%.*largest of 2 open"))


def test_a_table_names_the_machine_even_if_all_its_rows_share_it(visit, tmp_path):
    results = write(tmp_path / "results", {"s.a": level((20, 1.5))}, machine="slowed")
    visitor = visit(write(results, {"s.a": level()}))
    visitor.open("changes", commit=commit(20))
    expect(visitor.rows("Series that moved")).to_contain_text(["slowed"])
    visitor.go(show="regressed")
    expect(visitor.rows("Benchmarks")).to_contain_text(["slowed"])


def test_suites_that_need_a_look_come_before_the_steady_ones(visit, tmp_path):
    series = {f"calm{seed}.a": level(seed=seed) for seed in range(14)}
    series |= {"w.gain": level((LAST, 0.5)), "x.tip": level((LAST, 30)), "y.fails": switch(30, 1.0, None)}
    series |= {"z.slower": level((20, 1.2)), "z.faster": level((10, 0.1), seed=1)}
    suites = visit(write(tmp_path / "results", series)).open().locator(".suite")
    for nth, text in enumerate(["^z.*Open", "^y.*Failing", "^x.*Unconfirmed", "^w.*Unconfirmed", "^calm0.*steady"]):
        expect(suites.nth(nth)).to_have_text(re.compile(text))


def test_the_noise_is_not_taken_from_a_short_last_level(visit, tmp_path):
    noisy = level(noise=0.01)
    noisy[-3:] = 2
    series = {"s.noisy": noisy, "s.quiet": level(noise=0.0001), "s.settled": [*noisy[:20], *level(seed=1)[20:] * 2]}
    visitor = visit(write(tmp_path / "results", series))
    visitor.open()
    noise = {row["benchmark"]: float(row["noise"]) for row in visitor.download_csv()}
    assert 0.01 < noise["s.noisy"] < 0.02 and noise["s.settled"] < 0.005
    expect(visitor.rows("Benchmarks").filter(has_text="s.quiet")).to_contain_text("under 0.1%")
