"""Finding a series, telling it from others, and taking its results away."""

import json
import re
import shlex

import pytest

from kernelwatch.results.details import Details, record_details
from tests.dashboard.test_plot import words_of
from tests.dashboard.visitor import PHONE
from tests.kernelwatch.test_changes import COUNT, commit, level, switch, write

expect = pytest.importorskip("playwright.sync_api").expect
ENVS = [f"virtualenv-py3.11-numpy1.26.4-pandas2.2.1-scipy1.13.0-torch{version}" for version in ("2.11", "2.12")]


def failing_from(index):
    return [*level()[:index], *[None] * (COUNT - index)]


def write_envs(folder, machine, series_by_env):
    for env, series in series_by_env.items():
        write(folder, series, machine=machine, envs=[env] * COUNT)
        for path in (folder / machine).glob("*-py.json"):
            path.rename(path.with_name(path.name.replace("-py.", f"-{env}.")))
    return folder


@pytest.mark.parametrize(("picks", "count"), [({"p1": "'f32'"}, 70), ({}, 140), ({"p0": "3"}, 2)])
def test_the_csv_holds_every_picked_series_in_the_zoomed_range(visitor, lab, picks, count):
    visitor.open("benchmark", name="grid.time_sum", to=lab.short(44), **{"from": lab.short(19)}, **picks)
    for last in 44, 69:
        rows = visitor.download_csv()
        assert len({row["params"] for row in rows}) == count
        assert {row["commit"] for row in rows} == set(lab.commits[19 if last == 44 else 4 : last + 1 : 5])
        visitor.page.get_by_role("application").press("0")


def test_the_figures_command_runs_and_draws_what_the_chart_does(visit, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for machine in "left", "right":
        write(tmp_path / "my results", {"s.a": {"it's": level(), "b": level(seed=1)}}, machine=machine)
    visitor = visit("my results")
    for query, machines in ({}, {"left", "right"}), ({"on": "right/py"}, {"right"}):
        program, *words, _ = shlex.split(visitor.open("benchmark", name="s.a", **query).text_content(".menu code"))
        assert (program, cli(*words, "figure.svg").returncode) == ("kernelwatch", 0)
        assert set(re.findall("left|right", words_of(tmp_path / "figure.svg"))) == machines


def test_a_chart_says_what_it_cannot_draw(visit, tmp_path):
    series = {"s.zero": [0] * COUNT, "s.some": switch(10, 0, 5), "s.fails": failing_from(20)}
    write(tmp_path / "results", series)
    write(tmp_path / "results", series, machine="old", hashes=list(map(commit, range(10))))
    visitor, late = visit(tmp_path / "results"), {"from": commit(25)[:8]}
    notice = visitor.open().locator(".notice")
    for query, text in [
        ({"name": "s.some", "on": "old/py", **late}, "No results in this range. "),
        ({"name": "s.some", **late}, "No results in this range for old."),
        ({"name": "s.fails", "on": "rig/py", **late}, "No run in this range gave a value."),
        ({"name": "s.zero", "on": "rig/py", "scale": "log"}, f"cannot show {COUNT} results at or below zero"),
        ({"name": "s.some", "on": "rig/py", "scale": "log"}, "cannot show 10 results at or below zero"),
    ]:
        visitor.go("benchmark", **query)
        expect(notice).to_contain_text(text)
        visitor.follow(notice.get_by_role("link"))
        expect(notice).to_be_hidden()


def test_a_failing_link_leads_to_the_series_that_fail(visit, tmp_path):
    many = {size: failing_from(30) if size > 10 else level() for size in range(13)}
    one = {"solder": level(), "other": [None] * COUNT}
    visitor = visit(write(tmp_path / "results", {"s.many": many, "s.one": one}))
    for name, count in ("many", 2), ("one", 1):
        visitor.open()
        page = visitor.follow(visitor.rows("Needs attention").filter(has_text=name).locator("td.name a"))
        expect(page.locator(".stat", has_text="State")).to_contain_text("Failing")
        expect(page.locator(".reading b")).to_have_text(["failed"] * count)
    visitor.follow(visitor.open().locator("a.stat", has_text="Failing"))
    expect(visitor.rows("Benchmarks")).to_have_text([re.compile("Failing")] * 3)


def test_a_link_to_a_series_of_an_older_grid_leads_to_that_series(visit, tmp_path):
    write(tmp_path / "results", {"s.a": {1: level() * 2}})
    write(tmp_path / "old", {"s.a": level() * 7}, hashes=list(map(commit, range(10))))
    for path in (tmp_path / "old/rig").iterdir():
        path.replace(tmp_path / "results/rig" / path.name)
    visitor = visit(tmp_path / "results")
    visitor.open(show="all")
    page = visitor.follow(visitor.rows("Benchmarks").filter(has_text="Retired").get_by_role("link"))
    expect(page.locator(".stat", has_text="Last value")).to_contain_text(re.compile(r"(6\.9|7\.0)\d s"))


def test_a_machine_is_found_by_its_folders_name(visit, tmp_path):
    for machine in "runner-7", "laptop":
        write(tmp_path / "results", {"s.a": level(), "s.b": level()}, machine=machine)
    (tmp_path / "results/runner-7").rename(tmp_path / "results/Nightly-GPU")
    visitor = visit(tmp_path / "results")
    visitor.open().fill("#search", "nightly-gpu")
    expect(visitor.rows("Benchmarks")).to_have_text([re.compile("runner-7")] * 2)


def test_a_phone_tells_series_apart_by_machine_environment_and_state(visit, tmp_path):
    write_envs(tmp_path / "results", "nebula", {ENVS[0]: {"s.a": level()}, ENVS[1]: {"s.a": failing_from(30)}})
    write_envs(tmp_path / "results", "neptune", {ENVS[0]: {"s.a": level((20, 1.5))}})
    visitor = visit(tmp_path / "results", **PHONE)
    labels = ["nebula · torch2.11", "nebula · torch2.12", "neptune"]

    def seen(locator):
        """The one visible text that holds each label, of which nothing is cut off."""
        is_whole = """node => [node, ...node.querySelectorAll(':not(.unseen)')].every((one) =>
            one.getBoundingClientRect().right <= innerWidth && one.scrollWidth <= (one.clientWidth || Infinity))"""
        assert all(one.evaluate(is_whole) for one in locator.all())
        texts = locator.all_inner_texts()
        return [text for label in labels for text in texts if label in text]

    for view, query, table in ("", {}, "Benchmarks"), ("benchmark", {"name": "s.a"}, "Side by side"):
        visitor.open(view, **query)
        states = [re.findall("Failing|Open", text) for text in seen(visitor.rows(table).locator("td.name"))]
        assert states == [[], ["Failing"], ["Open"]]
    assert len(seen(visitor.page.locator(".reading"))) == 3
    visitor.go("compare")
    assert len(seen(visitor.rows("Comparison").locator("td.name"))) == 3
    assert seen(visitor.go("changes").locator(".event", has_text="slower"))


def test_the_roofline_shows_kernels_without_flops_and_marks_those_that_fail(visit, cli, tmp_path):
    series = {"s.copy": [1e-3] * COUNT, "s.matmul": [1e-3] * COUNT, "s.broken": switch(30, 1e-3, None)}
    results = write(tmp_path / "results", series)
    for path in (results / "rig").glob("*.json"):
        for name, (values, *_) in json.loads(path.read_text())["results"].items():
            work = Details("graph", False, 10**9, 0 if name == "s.copy" else 10**11, peak_bytes=2e12, peak_flops=125e12)
            if values != [None]:
                record_details(path.with_suffix(".details"), name, work)
    visitor = visit(results)
    page = visitor.open("roofline")
    expect(visitor.rows("Roofline")).to_have_text(
        [re.compile(text) for text in (r"broken[^%]*Failing$", "copy.*memory50%", "matmul.*float3280%")]
    )
    expect(page.locator(".plot path.point")).to_have_count(2)
    expect(page.locator(".plot")).to_contain_text("no FLOPs")
    assert [row["roofline"] for row in visitor.download_csv()] == ["", "0.5", "0.8"]
    visitor.go()
    expect(visitor.rows("Benchmarks").filter(has_text="broken")).not_to_contain_text(re.compile("80%|1.00 ms"))
    expect(visitor.go("benchmark", name="s.broken").locator(".stats")).not_to_contain_text(re.compile("80%|Latest"))

    assert cli("plot", results, "--roofline", "--out", tmp_path / "roof.svg").returncode == 0
    words = words_of(tmp_path / "roof.svg")
    assert "no FLOPs" in words and "copy" in words and "1 failing" in words and "broken" not in words
