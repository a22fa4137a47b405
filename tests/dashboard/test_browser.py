"""The site in Chromium. Every test also fails on a console error, a dialog or a request that leaves the site."""

import re

import pytest

from tests.dashboard import lab as history
from tests.dashboard.lab import BROKEN, COMMIT_URL, COMMITS, FORMULA, MARKED, MARKED_NAME, MARKUP, SLOWER, UPGRADE
from tests.dashboard.reader import Reader
from tests.kernelwatch.test_changes import commit, switch, write

expect = pytest.importorskip("playwright.sync_api").expect
SOFTMAX = "kernels.track_softmax"


@pytest.fixture
def new_reader(browser, addresses):
    readers = []

    def start(place="disk", **options):
        readers.append(Reader(browser, addresses.get(place, place), **options))
        return readers[-1]

    yield start
    for reader in readers:
        reader.context.close()
    assert [fault for reader in readers for fault in reader.faults] == []


@pytest.fixture
def reader(new_reader):
    return new_reader()


def every_view(lab):
    return [
        ("benchmark", {"name": SOFTMAX}),
        ("benchmark", {"name": MARKED_NAME, "at": lab.short(MARKED)}),
        ("changes", {"show": "all"}),
        ("changes", {"commit": lab.short(MARKED)}),
        ("changes", {"commit": lab.short(SLOWER)}),
        ("changes", {"commit": lab.short(UPGRADE)}),
        ("compare", {"base": lab.short(0), "head": lab.short(COMMITS - 1)}),
        ("roofline", {}),
        ("", {"show": "all"}),
    ]


def shown_span(page):
    """The first and last place inside the chart's frame."""
    left, right = page.evaluate("document.querySelector('.plot').layout.xaxis.range")
    inside = [place for place in range(COMMITS) if left <= place <= right]
    return inside[0], inside[-1]


def test_the_reader_notices_each_kind_of_fault(new_reader, addresses):
    reader = new_reader("served", bypass_csp=True)
    page = reader.open()
    outside = addresses["served"].replace("/perf/", "/other.png")
    with page.expect_event("pageerror"):
        page.evaluate("alert('boo'); console.error('bad'); setTimeout(() => { throw Error('worse') })")
    page.evaluate("url => fetch(url).catch(() => {})", outside)
    assert {"dialog: boo", "bad", "uncaught: worse", f"outside request: {outside}"} <= set(reader.faults)
    reader.context.close()
    reader.faults.clear()


@pytest.mark.parametrize("place", ["disk", "served"])
def test_a_search_leads_to_the_benchmark_and_the_code_that_changed(new_reader, place):
    reader = new_reader(place)
    page = reader.open()
    page.keyboard.press("/")
    page.keyboard.type("SOFTMAX gpu")
    expect(reader.rows("Benchmarks")).to_have_text([re.compile(r"track_softmax.*\+(19|20)")])

    reader.rows("Benchmarks").get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("track_softmax")
    reader.settled()
    assert shown_span(page) == (0, COMMITS - 1)
    expect(page.locator(".event h3")).to_have_text(history.SUBJECTS[SLOWER])
    expect(page.locator(".event pre")).to_contain_text(re.compile(r"-\s+tl.load\(x, width=4\).*\+.*width=1", re.S))

    page.go_back()
    expect(page.locator("#search")).to_have_value("SOFTMAX gpu")
    page.fill("#search", "no such thing")
    expect(page.locator("#benchmarks .empty")).to_contain_text("No benchmark matches")


def test_the_overview_puts_open_regressions_first_and_names_what_is_broken(reader):
    page = reader.open()
    expect(page.locator("h1")).to_have_text("2 open regressions")
    expect(page.locator("h2")).to_have_text(
        ["Open regressions", "Slower, but not from the code", "Suites", "Needs attention", "Benchmarks"]
    )
    regressions, others = (page.locator("section").nth(nth).locator(".event") for nth in (0, 1))
    expect(regressions).to_contain_text([history.SUBJECTS[SLOWER], "Escape"])
    expect(others).to_have_text([re.compile(r"Triton 3.6.* → 3\.7")])
    expect(reader.rows("Needs attention")).to_have_text(
        [re.compile("Failing.*time_broken"), re.compile("Stale.*time_forgotten")]
    )
    assert reader.rows("Benchmarks").first.locator("svg path").first.get_attribute("d")


@pytest.mark.parametrize(
    ("show", "text"),
    [
        ("accepted", "Checks strides too"),
        ("recovered", f"Change number {history.UNDONE}"),
        ("improved", "Fuse the bias"),
    ],
)
def test_settled_changes_are_listed_apart(reader, show, text):
    expect(reader.open("changes", show=show).locator(".event", has_text=text)).to_have_count(1)
    expect(reader.go("changes").locator(".event", has_text=text)).to_have_count(0)


def test_filters_and_order_are_in_the_address(reader):
    page = reader.open()
    page.get_by_label("Machine", exact=True).select_option("cpu-box")
    expect(page.get_by_role("status")).to_have_text("140 series")
    page.get_by_label("Parameter").select_option("dtype")
    page.get_by_label("Value").select_option("f32")
    expect(page.get_by_role("status")).to_have_text("70 series")
    page.get_by_role("button", name="Latest").click()
    largest = re.compile(r"70.*f32.*13\.9 ms")
    expect(reader.rows("Benchmarks").first).to_have_text(largest)

    reader.reload()
    expect(reader.rows("Benchmarks").first).to_have_text(largest)
    page.get_by_role("button", name="Show more").click()
    expect(reader.rows("Benchmarks")).to_have_count(70)
    values = [float(row["value"]) for row in reader.download_csv()]
    assert values == pytest.approx([1e-4 * case for case in range(139, 0, -2)], rel=0.003)


def test_a_dragged_zoom_is_in_the_address(reader, lab):
    page = reader.open("benchmark", name=SOFTMAX)
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 50, steps=4)
    page.mouse.up()
    expect(page).to_have_url(re.compile("from=.*to="))
    first, last = ([commit[:8] for commit in lab.commits].index(reader.query[end][:8]) for end in ("from", "to"))
    assert (first, last) == pytest.approx((0.5 * COMMITS, 0.75 * COMMITS), abs=1.5)

    assert shown_span(reader.reload()) == (first, last)
    page.get_by_role("button", name="Reset").click()
    expect(page).not_to_have_url(re.compile("from="))
    assert shown_span(page) == (0, COMMITS - 1)


def test_the_commit_under_the_pointer_or_the_arrow_keys_is_named_and_linked(reader, lab):
    page = reader.open("benchmark", name=SOFTMAX, **{"from": lab.short(SLOWER - 2), "to": lab.short(SLOWER + 2)})
    box, readout = page.locator(".nsewdrag").first.bounding_box(), page.locator(".readout")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50, steps=2)
    expect(readout).to_contain_text(history.SUBJECTS[SLOWER])
    expect(readout.locator("a.hash")).to_have_attribute("href", COMMIT_URL + lab.commits[SLOWER])
    expect(readout.locator(".reading")).to_have_text(
        [re.compile(text) for text in (r"solder(59\.9|60\.\d) µs", "eager1[78]. µs", r"inductor(89|90)\.\d µs")]
    )

    page.get_by_role("application").press("ArrowLeft")
    expect(readout).to_contain_text(f"Change number {SLOWER - 1}")
    page.keyboard.press("0")
    assert shown_span(page) == (0, COMMITS - 1)
    page.keyboard.press("+")
    first, last = shown_span(page)
    assert first < SLOWER - 1 < last < first + COMMITS * 0.6


def test_a_deep_link_shows_bandwidth_against_the_roofline(new_reader, lab):
    page = new_reader("served").open("benchmark", name=SOFTMAX, p0="'solder'", y="bytes", at=lab.short(SLOWER - 1))
    expect(page.locator(".readout .reading")).to_have_text(re.compile(r"2(39|40)\d GB/s"))
    expect(page.locator(".plot")).to_contain_text("roofline 3000 GB/s")
    expect(page.locator(".stat", has_text="Bandwidth")).to_contain_text("67% of the roofline")
    expect(page.locator(".stat", has_text="Speed over inductor")).to_contain_text("1.50×")


def test_any_two_commits_are_compared(reader, lab):
    page = reader.open("compare")
    for side, text, place in ("Base", "number 40", 40), ("Head", lab.short(BROKEN), BROKEN):
        page.get_by_role("combobox", name=side).fill(text)
        page.keyboard.press("Enter")
        expect(page).to_have_title(re.compile(f"^{lab.short(place)} →" if side == "Base" else f"→ {lab.short(place)}"))
    expect(page.locator("main")).to_contain_text("More than the code differs")
    rows = {(row["benchmark"], row["params"]): row for row in reader.download_csv() if row["verdict"] != "unchanged"}
    assert {name: row["verdict"] for (name, _), row in rows.items()} == {
        SOFTMAX: "slower",
        "host.time_compile": "slower",
        "kernels.track_matmul": "faster",
        "host.time_broken": "failed",
        "host.time_forgotten": "removed",
    }
    assert float(rows[SOFTMAX, "'solder'"]["ratio"]) == pytest.approx(1.2, rel=0.005)

    page.get_by_label("Swap base and head").click()
    expect(reader.rows("Comparison").filter(has_text="track_matmul").first).to_contain_text("slower")


def test_a_change_from_zero_is_backed_by_the_history_across_environments(new_reader, cli, tmp_path):
    series = {"s.spills": switch(10, 0, 5), "s.work": switch(20, 1.0, 1.5)}
    results = write(tmp_path / "results", series, envs=switch(20, "old", "new"))
    assert cli("dashboard", results, "--out", tmp_path / "site").returncode == 0
    reader = new_reader(f"{(tmp_path / 'site').as_uri()}/")
    reader.open("compare", base=commit(5), head=commit(30))
    expect(reader.rows("Comparison")).to_contain_text(["a lasting change"] * 2)
    expect(reader.go("benchmark", name="s.work").locator(".event")).to_contain_text("A new environment took over")


def test_markup_is_text_in_every_view(new_reader, lab):
    # Without the page's policy, which would hide a fault by blocking what it lets in.
    reader = new_reader(bypass_csp=True)
    page = reader.open()
    assert MARKUP in page.title()
    for view, query in [*every_view(lab), ("benchmark", {"name": MARKUP}), ("compare", {"base": MARKUP})]:
        reader.go(view, **query)
        assert page.locator("main img, body script, [onerror], a[*|href^='javascript' i]").count() == 0, (view, query)
        assert view == "roofline" or MARKUP in page.locator("main").text_content(), (view, query)

    reader.go("benchmark", name=MARKED_NAME, at=lab.short(MARKED))
    expect(page.locator("h1")).to_have_text(f"time_{MARKUP}")
    expect(page.locator(".readout")).to_contain_text(f"Escape {MARKUP}")
    expect(page.locator(".plot .ytick").first).to_contain_text(MARKUP[:15])
    rows = reader.download_csv()
    assert len(rows) == 2 * COMMITS
    assert {row["params"] for row in rows} == {f"'{FORMULA}", repr(MARKUP)}


def test_every_view_fits_a_phone_in_the_dark(new_reader, lab):
    reader = new_reader(viewport={"width": 360, "height": 740}, color_scheme="dark", has_touch=True)
    page = reader.open()
    for view, query in every_view(lab):
        reader.go(view, **query)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, (view, query)

    def brightness():
        return sum(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[:3])) / 3

    assert brightness() > 200
    page.get_by_label("Light or dark").click()
    reader.reload()
    assert brightness() < 60


@pytest.mark.parametrize(
    ("view", "query", "text"),
    [
        ("nowhere", {}, "There is no such page"),
        ("benchmark", {"name": "gone"}, "Nothing here is named gone"),
        ("changes", {"commit": "ffffffff"}, "No measured commit matches ffffffff"),
        ("", {"machine": "gone"}, "No result here comes from gone"),
    ],
)
def test_a_dead_link_says_what_is_missing(reader, view, query, text):
    expect(reader.open(view, **query).locator(".empty")).to_contain_text(text)


@pytest.mark.parametrize(("last", "title"), [(BROKEN - 1, ""), (BROKEN, ", but 1 series fails")])
def test_the_all_clear_is_not_given_while_something_fails(new_reader, cli, tmp_path, last, title):
    lab = history.new_lab(tmp_path / "lab", range(UPGRADE + 2, last + 1))
    assert cli("dashboard", lab.root, "--out", tmp_path / "site").returncode == 0
    page = new_reader(f"{(tmp_path / 'site').as_uri()}/").open()
    expect(page.locator("h1")).to_have_text(f"No open regressions{title}")


def test_the_first_results_say_what_to_do_next(new_reader, cli, tmp_path):
    lab = history.new_lab(tmp_path / "lab", [0])
    assert cli("dashboard", lab.root, "--out", tmp_path / "site").returncode == 0
    reader = new_reader(f"{(tmp_path / 'site').as_uri()}/")
    expect(reader.open().locator("main")).to_contain_text("asv run HEAD~10..HEAD")
    expect(reader.go("benchmark", name=SOFTMAX).locator("main")).to_contain_text("run at one commit")
    expect(reader.go("compare").locator(".empty")).to_contain_text("Only one commit has been measured")
