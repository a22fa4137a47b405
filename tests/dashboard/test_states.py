"""What the pages and the feed say of changes that are unconfirmed, failing, or not to be pinned on one commit."""

import json
import re
import shlex
import subprocess

import pytest

from kernelwatch.settings import read_settings
from tests.dashboard.test_plot import words_of
from tests.dashboard.test_site import ATOM, feed
from tests.kernelwatch.test_changes import COUNT, commit, level, switch, write

expect = pytest.importorskip("playwright.sync_api").expect
LAST = COUNT - 1


def titles(site, name="regressions.xml"):
    return [entry.findtext("title", namespaces=ATOM) for entry in feed(site, name).values()]


def new_project(root, branches):
    """`branches` maps a name to the index on main at which it leaves, and its length. Returns their commits."""

    def git(*arguments, stream=None):
        return subprocess.run(["git", *arguments], cwd=root, input=stream, capture_output=True, check=True, text=True)

    root.mkdir()
    stream, mark = "", 0
    for name, (fork, length) in branches.items():
        for index in range(length):
            mark, subject = mark + 1, f"Work {index} on {name}"
            stream += f"commit refs/heads/{name}\nmark :{mark}\ncommitter t <t@example.invalid> {10**9 + mark} +0000\n"
            stream += f"data {len(subject)}\n{subject}\n"
            if fork is not None and index == 0:
                stream += f"from :{fork + 1}\n"
    git("init", "--quiet", "--initial-branch", "main")
    git("fast-import", "--quiet", stream=stream)
    (root / "asv.conf.json").write_text(json.dumps({"project": "toy", "repo": ".", "branches": list(branches)}))
    return {name: git("rev-list", "--reverse", name).stdout.split() for name in branches}


def test_a_jump_at_the_tip_is_amber_everywhere(visit, cli, tmp_path):
    results = write(tmp_path / "results", {"s.a": level((LAST, 10)), "s.b": level(seed=1)})
    visitor = visit(results)
    expect(visitor.open().locator(".verdict.warn h1")).to_have_text("1 unconfirmed slowdown")
    expect(visitor.rows("Benchmarks").first).to_contain_text(re.compile("s.a.*Unconfirmed"))
    expect(visitor.page.locator(".suite")).to_contain_text("Unconfirmed")
    for view, query in ("changes", {}), ("changes", {"commit": commit(LAST)}), ("benchmark", {"name": "s.a"}), ("", {}):
        page = visitor.go(view, **query)
        expect(page.locator("main .delta.warn").first).to_be_visible()
        expect(page.locator("main .badge", has_text="New")).to_be_visible()
        expect(page.locator("main :is(.bad, .good)")).to_have_count(0)
    assert titles(tmp_path / "site")[0].endswith("(unconfirmed)")
    assert cli("plot", results, "--bench", "s.a", "--out", tmp_path / "a.svg").returncode == 0
    assert "unconfirmed" in words_of(tmp_path / "a.svg")


def test_an_entry_of_the_feed_keeps_its_id_when_it_is_confirmed(cli, tmp_path):
    seen = {}
    for count in 21, 30:
        results = write(tmp_path / "results", {"s.a": level((20, 2))}, hashes=list(map(commit, range(count))))
        assert cli("dashboard", results, "--out", tmp_path / "site").returncode == 0
        seen[titles(tmp_path / "site")[0].endswith("(unconfirmed)")] = set(feed(tmp_path / "site"))
    assert seen[True] == seen[False]


@pytest.mark.parametrize(
    ("values", "title"),
    [
        (level(), "No open regressions"),
        (level((LAST, 0.5)), "No open regressions"),
        (level((20, 2), (LAST, 0.5)), "No open regressions, but 1 recovery is unconfirmed"),
        (switch(30, 1.0, None), "No open regressions, but 1 series fails"),
        (switch(LAST - 1, float("nan"), 1.0), "No open regressions, but 1 series has too few results to tell"),
    ],
)
def test_the_tick_is_green_only_if_nothing_is_in_doubt(visit, tmp_path, values, title):
    page = visit(write(tmp_path / "results", {"s.a": values, "s.b": level(seed=1)})).open()
    expect(page.locator(".verdict.warn h1" if "but" in title else ".verdict.good h1")).to_have_text(title)


def test_too_few_results_are_never_called_steady(visit, tmp_path):
    visitor = visit(write(tmp_path / "results", {"s.a": level(noise=0.06)}, hashes=list(map(commit, range(3)))))
    for view, query in ("", {}), ("changes", {}), ("changes", {"show": "all"}), ("benchmark", {"name": "s.a"}):
        main = visitor.open(view, **query).locator("main")
        expect(main).to_contain_text(re.compile("too few results to tell", re.I))
        expect(main).not_to_contain_text(re.compile("steady|No open|holds 9 in 10"))
        expect(main.locator(".good, .bad")).to_have_count(0)


def test_a_failure_and_a_recovery_are_events_with_their_commits(visit, cli, tmp_path):
    series = {"s.fails": switch(30, 1.0, None), "s.mended": level((10, 2), (20, 0.5))}
    visitor = visit(write(tmp_path / "results", series))
    event = visitor.open("changes").locator(".event")
    expect(event).to_have_text([re.compile(f"1 series started to fail.*Failing.*{commit(30)[:8]}")])
    page = visitor.follow(event.locator("h3 a"))
    expect(page.locator(".command")).to_contain_text(["kernelwatch gate", "kernelwatch accept --broken"])
    assert titles(tmp_path / "site")[0].startswith(f"Failure in s.fails at {commit(30)[:8]}")
    visitor.follow(visitor.go("benchmark", name="s.mended").get_by_role("link", name="See the recovery"))
    assert visitor.query == {"commit": commit(20)[:8]}


def test_the_worst_comes_first_in_lists_tables_and_the_feed(visit, tmp_path):
    sizes = {"s.a": (25, 1.05), "s.b": (8, 21), "s.c": (16, 1.5)}
    series = {name: level(step, seed=step[0]) for name, step in sizes.items()}
    visitor, order = visit(write(tmp_path / "results", series)), ["s.b", "s.c", "s.a"]
    expect(visitor.open().locator(".event")).to_contain_text(order)
    expect(visitor.rows("Benchmarks")).to_contain_text(order)
    expect(visitor.go("changes").locator(".event")).to_contain_text(order)
    assert [title.split()[2] for title in titles(tmp_path / "site")] == order


def test_a_slowdown_that_a_control_shares_is_listed_apart(visit, tmp_path):
    series = {"s.a": {"solder": level((20, 1.5)), "eager": level((20, 1.5), seed=1)}}
    page = visit(write(tmp_path / "results", series)).open()
    expect(page.locator("h2").first).to_have_text("Slower, but not from the code")
    expect(page.locator(".event")).to_contain_text(["Machine"])


def test_the_tile_and_the_card_name_one_commit(visit, tmp_path):
    write(tmp_path / "results", {"s.a": level((20, 1.5))}, machine="every")
    write(tmp_path / "results", {"s.a": level((20, 1.5))}, machine="sparse")
    for index, path in enumerate(sorted((tmp_path / "results/sparse").iterdir())):
        if index % 3:
            path.unlink()
    visitor = visit(tmp_path / "results")
    for machine in "every", "sparse":
        page = visitor.open("benchmark", name="s.a", on=f"{machine}/py")
        texts = [page.locator(part, has_text="+").inner_text() for part in (".stat", ".event")]
        tile, card = (re.findall(r"[0-9a-f]{8}", text) for text in texts)
        assert tile == card and tile[-1] == commit(20)[:8]


def test_the_last_commit_of_an_unmeasured_range_is_not_headlined(visit, tmp_path):
    hashes = new_project(tmp_path / "toy", {"main": (None, 3 * COUNT)})["main"][::3]
    write(tmp_path / "toy/results", {"s.a": level((20, 1.5))}, hashes=hashes)
    visitor, (before, after) = visit(tmp_path / "toy"), (one[:8] for one in hashes[19:21])
    for view, query in ("", {}), ("changes", {}), ("benchmark", {"name": "s.a"}), ("changes", {"commit": after}):
        page = visitor.open(view, **query)
        assert not [text for text in page.locator("h1, h2, h3").all_inner_texts() if "Work 60" in text]
        expect(page.locator("main")).to_contain_text("2 of the 3 commits in this range were not measured")
        expect(page.locator("main")).to_contain_text(f"{before} → {after}")
    assert titles(tmp_path / "site")[0].endswith(f"between {before} and {after}")


def test_a_direction_in_doubt_comes_with_a_setting_that_ends_it(visit, tmp_path):
    hashes = new_project(tmp_path / "toy", {"main": (None, COUNT)})["main"]
    series = {"s.score": {1: level((20, 1.5))}, "s.score2": level()}
    write(tmp_path / "toy/results", series, unit="points", hashes=hashes)
    visitor = visit(tmp_path / "toy")
    expect(visitor.open("changes", commit=hashes[20]).locator(".direction")).to_contain_text("higher_is_better = True")
    setting = visitor.go("benchmark", name="s.score").locator(".direction pre").inner_text()
    (tmp_path / "toy/pyproject.toml").write_text(setting)
    assert "higher_is_better" not in read_settings(tmp_path / "toy").of("s.score2")
    page = visit(tmp_path / "toy").open("benchmark", name="s.score")
    expect(page.locator(".event .delta.good")).to_be_visible()
    expect(page.locator(".direction")).to_have_count(0)


def test_each_branch_has_its_own_page_feed_and_commands(visit, cli, tmp_path):
    commits = new_project(tmp_path / "toy", {"main": (None, 24), "release/1.x": (11, 12)})
    write(tmp_path / "toy/results", {"s.a": level((18, 1.5))}, hashes=commits["release/1.x"])
    write(tmp_path / "toy/results", {"s.a": level()}, hashes=commits["main"])
    visitor = visit(tmp_path / "toy")
    page = visitor.open()
    expect(page.locator("h1")).to_have_text("No open regressions")
    page.locator(".tools summary").click()
    page.get_by_role("link", name="release/1.x").click()
    expect(page.locator("h1")).to_have_text("1 open regression")
    assert titles(tmp_path / "site") == []
    (entry,) = feed(tmp_path / "site", page.get_by_label("Feed of regressions").get_attribute("href")).values()
    assert page.url.startswith(visitor.home + entry.find("link", ATOM).get("href").partition("#")[0])

    _, *words, _ = shlex.split(visitor.go("benchmark", name="s.a").text_content("main .menu code"))
    assert cli(*words, tmp_path / "a.svg").returncode == 0
    assert commits["release/1.x"][-1][:8] in words_of(tmp_path / "a.svg")
    expect(visit(tmp_path / "toy", "--branch", "release/1.x").open().locator("h1")).to_have_text("1 open regression")


def test_a_cards_accept_command_finds_a_named_folder_and_branch(visit, cli, tmp_path, monkeypatch):
    commits = new_project(tmp_path / "toy", {"main": (None, 12), "topic": (11, 12)})["topic"]
    (tmp_path / "toy/asv.conf.json").write_text(json.dumps({"repo": ".", "branches": ["main"]}))
    results = write(tmp_path / "elsewhere", {"s.a": level((18, 1.5))}, hashes=commits)
    monkeypatch.chdir(tmp_path / "toy")
    page = visit(results, "--branch", "topic").open("changes", commit=commits[18])
    _, *words, _ = shlex.split(page.locator("code", has_text="kernelwatch accept").text_content())
    assert cli(*words, "Safer").returncode == 0
    assert "0 open, 1 accepted" in cli("changes", results, "--branch", "topic").stdout


def test_a_series_that_fails_from_its_environments_first_run_gets_no_figure(visit, tmp_path):
    results = write(tmp_path / "results", {"s.a": switch(30, 1, None)}, envs=switch(30, "old", "new"))
    expect(visit(results).open().locator("h1")).to_contain_text("1 series fails")
    assert not list((tmp_path / "site").glob("figures/history*"))


def test_results_that_are_newer_than_the_clone_are_no_all_clear(visit, tmp_path):
    commits = new_project(tmp_path / "toy", {"main": (None, 12)})["main"]
    write(tmp_path / "toy/results", {"s.a": level((12, 2))}, hashes=[*commits, *map(commit, range(3))])
    expect(visit(tmp_path / "toy").open().locator(".verdict.warn h1")).to_contain_text("3 newer commits are not in")
