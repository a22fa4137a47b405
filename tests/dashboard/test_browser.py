"""The site in Chromium. Every test also fails on a console error, a dialog or a request that leaves the site."""

import re

import pytest

from tests.dashboard import lab as history
from tests.dashboard.lab import BROKEN, COMMIT_URL, COMMITS, FORMULA, MARKED, MARKED_NAME, MARKUP, SLOWER, UPGRADE
from tests.dashboard.visitor import shown_span
from tests.kernelwatch.test_changes import commit, switch, write

expect = pytest.importorskip("playwright.sync_api").expect
SOFTMAX = "kernels.track_softmax"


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


def test_the_visitor_notices_each_kind_of_fault(new_visitor, addresses):
    visitor = new_visitor("served", bypass_csp=True)
    page = visitor.open()
    outside = addresses["served"].replace("/perf/", "/other.png")
    with page.expect_event("pageerror"):
        page.evaluate("alert('boo'); console.error('bad'); setTimeout(() => { throw Error('worse') })")
    page.evaluate("url => fetch(url).catch(() => {})", outside)
    assert {"dialog: boo", "bad", "uncaught: worse", f"outside request: {outside}"} <= set(visitor.faults)
    visitor.context.close()
    visitor.faults.clear()


@pytest.mark.parametrize("origin", ["disk", "served"])
def test_a_search_leads_to_the_benchmark_and_the_code_that_changed(new_visitor, origin):
    visitor = new_visitor(origin)
    page = visitor.open()
    page.keyboard.press("/")
    page.keyboard.type("SOFTMAX gpu")
    expect(visitor.rows("Benchmarks")).to_have_text([re.compile(r"track_softmax.*\+(19|20)")])

    visitor.rows("Benchmarks").get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("track_softmax")
    visitor.settled()
    assert shown_span(page) == (0, COMMITS - 1)
    expect(page.locator(".event h3")).to_have_text(history.SUBJECTS[SLOWER])
    expect(page.locator(".event pre")).to_contain_text(re.compile(r"-\s+tl.load\(x, width=4\).*\+.*width=1", re.S))

    page.go_back()
    expect(page.locator("#search")).to_have_value("SOFTMAX gpu")
    page.fill("#search", "no such thing")
    expect(page.locator("#benchmarks .empty")).to_contain_text("No benchmark matches")


def test_the_overview_puts_open_regressions_first_and_names_what_is_broken(visitor):
    page = visitor.open()
    expect(page.locator("h1")).to_have_text("3 open regressions")
    expect(page.locator("h2")).to_have_text(["Open regressions", "Needs attention", "Suites", "Benchmarks"])
    upgrade = re.compile(r"Code and toolchain.*riton 3.6.* → 3\.7")
    expect(page.locator(".event")).to_contain_text([upgrade, history.SUBJECTS[SLOWER], "Escape"])
    expect(visitor.rows("Needs attention")).to_have_text(
        [re.compile("Failing.*time_broken"), re.compile("Stale.*time_forgotten")]
    )
    assert visitor.rows("Benchmarks").first.locator("svg path").first.get_attribute("d")


@pytest.mark.parametrize(
    ("show", "text"),
    [
        ("accepted", "Checks strides too"),
        ("recovered", f"Change number {history.UNDONE}"),
        ("improved", "Fuse the bias"),
    ],
)
def test_settled_changes_are_listed_apart(visitor, show, text):
    expect(visitor.open("changes", show=show).locator(".event", has_text=text)).to_have_count(1)
    expect(visitor.go("changes").locator(".event", has_text=text)).to_have_count(0)


def test_filters_and_order_are_in_the_address(visitor):
    page = visitor.open()
    page.get_by_label("Machine", exact=True).select_option("cpu-box")
    expect(page.get_by_role("status")).to_have_text("140 series")
    page.get_by_label("Parameter").select_option("dtype")
    page.get_by_label("Value").select_option("f32")
    expect(page.get_by_role("status")).to_have_text("70 series")
    page.get_by_role("button", name="Latest").click()
    largest = re.compile(r"70.*f32.*13\.9 ms")
    expect(visitor.rows("Benchmarks").first).to_have_text(largest)

    visitor.reload()
    expect(visitor.rows("Benchmarks").first).to_have_text(largest)
    page.get_by_role("button", name="Show more").click()
    expect(visitor.rows("Benchmarks")).to_have_count(70)
    values = [float(row["value"]) for row in visitor.download_csv()]
    assert values == pytest.approx([1e-4 * case for case in range(139, 0, -2)], rel=0.003)


def test_a_dragged_zoom_is_in_the_address(visitor, lab):
    page = visitor.open("benchmark", name=SOFTMAX)
    visitor.drag_zoom(0.5, 0.75)
    expect(page).to_have_url(re.compile("from=.*to="))
    first, last = ([commit[:8] for commit in lab.commits].index(visitor.query[end][:8]) for end in ("from", "to"))
    assert (first, last) == pytest.approx((0.5 * COMMITS, 0.75 * COMMITS), abs=1.5)

    assert shown_span(visitor.reload()) == (first, last)
    page.get_by_role("button", name="Reset").click()
    expect(page).not_to_have_url(re.compile("from="))
    assert shown_span(page) == (0, COMMITS - 1)


def test_the_commit_under_the_pointer_or_the_arrow_keys_is_named_and_linked(visitor, lab):
    page = visitor.open("benchmark", name=SOFTMAX, **{"from": lab.short(SLOWER - 2), "to": lab.short(SLOWER + 2)})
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


def test_a_deep_link_shows_bandwidth_against_the_roofline(new_visitor, lab):
    page = new_visitor("served").open("benchmark", name=SOFTMAX, p0="'solder'", y="bytes", at=lab.short(SLOWER - 1))
    expect(page.locator(".readout .reading")).to_have_text(re.compile(r"2(39|40)\d GB/s"))
    expect(page.locator(".plot")).to_contain_text("roofline 3000 GB/s")
    expect(page.locator(".stat", has_text="Bandwidth")).to_contain_text("67% of the roofline")
    expect(page.locator(".stat", has_text="Speed over inductor")).to_contain_text("1.50×")


def test_any_two_commits_are_compared(visitor, lab):
    page = visitor.open("compare")
    for side, text, index in ("Base", "number 40", 40), ("Head", lab.short(BROKEN), BROKEN):
        page.get_by_role("combobox", name=side).fill(text)
        page.keyboard.press("Enter")
        expect(page).to_have_title(re.compile(f"^{lab.short(index)} →" if side == "Base" else f"→ {lab.short(index)}"))
    expect(page.locator("main")).to_contain_text("More than the code differs")
    rows = {(row["benchmark"], row["params"]): row for row in visitor.download_csv() if row["verdict"] != "unchanged"}
    assert {name: row["verdict"] for (name, _), row in rows.items()} == {
        SOFTMAX: "slower",
        "host.time_compile": "slower",
        "kernels.track_matmul": "faster",
        "host.time_broken": "failed",
        "host.time_forgotten": "not measured",
    }
    assert float(rows[SOFTMAX, "'solder'"]["ratio"]) == pytest.approx(1.2, rel=0.005)

    page.get_by_label("Swap base and head").click()
    expect(visitor.rows("Comparison").filter(has_text="track_matmul").first).to_contain_text("slower")


def test_a_change_from_zero_is_backed_by_the_history_across_environments(visit, tmp_path):
    series = {"s.spills": switch(10, 0, 5), "s.work": switch(20, 1.0, 1.5)}
    results = write(tmp_path / "results", series, envs=switch(20, "old", "new"))
    visitor = visit(results)
    visitor.open("compare", base=commit(5), head=commit(30))
    expect(visitor.rows("Comparison")).to_contain_text(["a lasting change"] * 2)
    expect(visitor.go("benchmark", name="s.work").locator(".event")).to_contain_text("A new environment took over")


def test_markup_is_text_in_every_view(new_visitor, lab):
    # Without the page's policy, which would hide a fault by blocking what it lets in.
    visitor = new_visitor(bypass_csp=True)
    page = visitor.open()
    assert MARKUP in page.title()
    for view, query in [*every_view(lab), ("benchmark", {"name": MARKUP}), ("compare", {"base": MARKUP})]:
        visitor.go(view, **query)
        assert page.locator("main img, body script, [onerror], a[*|href^='javascript' i]").count() == 0, (view, query)
        assert view == "roofline" or MARKUP in page.locator("main").text_content(), (view, query)

    visitor.go("benchmark", name=MARKED_NAME, at=lab.short(MARKED))
    expect(page.locator("h1")).to_have_text(f"time_{MARKUP}")
    expect(page.locator(".readout")).to_contain_text(f"Escape {MARKUP}")
    expect(page.locator(".plot .ytick").first).to_contain_text(MARKUP[:15])
    rows = visitor.download_csv()
    assert len(rows) == 2 * COMMITS
    assert {row["params"] for row in rows} == {f"'{FORMULA}", repr(MARKUP)}


def test_every_view_fits_a_phone_in_the_dark(new_visitor, lab):
    visitor = new_visitor(viewport={"width": 360, "height": 740}, color_scheme="dark", has_touch=True)
    page = visitor.open()
    for view, query in every_view(lab):
        visitor.go(view, **query)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, (view, query)

    def brightness():
        return sum(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[:3])) / 3

    assert brightness() > 200
    page.get_by_label("Light or dark").click()
    visitor.reload()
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
def test_a_dead_link_says_what_is_missing(visitor, view, query, text):
    expect(visitor.open(view, **query).locator(".empty")).to_contain_text(text)


@pytest.mark.parametrize(("last", "title"), [(BROKEN - 1, ""), (BROKEN, ", but 1 series fails")])
def test_the_all_clear_is_not_given_while_something_fails(visit, tmp_path, last, title):
    lab = history.new_lab(tmp_path / "lab", range(UPGRADE + 2, last + 1))
    page = visit(lab.root).open(machine="gpu-box")
    expect(page.locator("h1")).to_have_text(f"No open regressions{title}")


def test_the_first_results_say_what_to_do_next(visit, tmp_path):
    lab = history.new_lab(tmp_path / "lab", [0])
    visitor = visit(lab.root)
    expect(visitor.open().locator("main")).to_contain_text("asv run HEAD~10..HEAD")
    expect(visitor.go("benchmark", name=SOFTMAX).locator("main")).to_contain_text("run at one commit")
    expect(visitor.go("compare").locator(".empty")).to_contain_text("Only one commit has been measured")
