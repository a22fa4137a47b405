"""The address is the one home of a view's state."""

import random

import pytest

from tests.dashboard.lab import COMMITS, SLOWER
from tests.dashboard.visitor import shown_span

expect = pytest.importorskip("playwright.sync_api").expect
SOFTMAX = "kernels.track_softmax"
STEPS = 14
# All that a reader sees or can follow, but for the readout of the commit under the pointer.
VIEW = """async () => {
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const all = (selector) => [...document.querySelectorAll(selector)].filter((node) => !node.closest(".readout"));
  const copy = document.querySelector("main").cloneNode(true);
  for (const node of copy.querySelectorAll(".readout, .plot")) node.remove();
  const chart = ({ layout: { xaxis, yaxis }, data }) => [xaxis.range, yaxis.range, yaxis.type, data.map(({ y }) => y)];
  return {
    title: document.title,
    text: copy.textContent,
    links: all("a[href]").map((link) => link.getAttribute("href")),
    chosen: all("[aria-current], [aria-sort], :disabled").map((node) => [node.textContent, node.ariaSort]),
    fields: all("input, select").map((field) => field.value),
    charts: JSON.stringify(all(".js-plotly-plot").map(chart)),
  };
}"""
TO_CLICK = {
    "sort": "th button",
    "more": ".more",
    "choose": ".tabs a, a.choice, .sides > a, .notice a, .empty a",
    "leave": "main a[href^='#']",
    "zoom": ".row.end > button:enabled",
}


def take_step(visitor, chance):
    """Uses one of the page's controls, and says which."""
    page = visitor.page
    selectors = TO_CLICK | {"type": "#search", "pick": "select", "drag": ".frame[role]", "key": ".frame[role]"}
    controls = {action: page.locator(selector).locator("visible=true") for action, selector in selectors.items()}
    action = chance.choice([action for action, found in controls.items() if found.count()])
    control = controls[action].nth(chance.randrange(controls[action].count()))
    if action == "type":
        control.fill(chance.choice(["", "time", "-sum", "f32 1", "eager", "gpu"]))
    elif action == "pick":
        control.select_option(index=chance.randrange(control.locator("option").count()))
    elif action == "drag":
        visitor.drag_zoom(chance.uniform(0.05, 0.4), chance.uniform(0.6, 0.95))
    elif action == "key":
        control.press(chance.choice(["ArrowLeft", "Home", "End", "+", "-", "0"]))
    else:
        control.click()
    # A new address is announced in a later task.
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    visitor.settled()
    return action


@pytest.mark.parametrize("seed", range(6))
def test_after_any_walk_a_reload_shows_the_same_view(new_visitor, lab, seed):
    view, query = [
        ("", {}),
        ("benchmark", {"name": SOFTMAX}),
        ("benchmark", {"name": "grid.time_sum"}),
        ("compare", {"base": lab.short(4), "head": lab.short(COMMITS - 1)}),
        ("changes", {"show": "all"}),
        ("roofline", {}),
    ][seed % 6]
    # The reload is another visitor's, so that whatever the walker's page holds on to can pile up.
    walker, newcomer, chance, walk = new_visitor(), new_visitor(), random.Random(seed), []
    walker.open(view, **query)
    for _ in range(STEPS):
        walk.append((take_step(walker, chance), walker.page.url.partition("#")[2]))
        seen = walker.page.evaluate(VIEW)
        newcomer.page.goto("about:blank")
        newcomer.page.goto(walker.page.url)
        assert newcomer.settled().evaluate(VIEW) == seen, walk
    assert len({address for _, address in walk}) > STEPS / 3


@pytest.mark.parametrize("link", ["a.choice:text-is('eager')", ".tabs a:text-is('Log')", "td.name a:has-text('eager')"])
def test_a_zoom_outlasts_other_choices_and_never_comes_back_after_reset(visitor, link):
    page = visitor.open("benchmark", name=SOFTMAX)
    visitor.drag_zoom(0.5, 0.75)
    expect(page.get_by_role("button", name="Reset")).to_be_enabled()
    span, zoom = shown_span(page), visitor.query.items()
    assert span[0] > 0
    visitor.follow(page.locator(link))
    assert shown_span(page) == span and zoom <= visitor.query.items()

    page.get_by_role("button", name="Reset").click()
    visitor.follow(page.get_by_role("link", name="Bandwidth"))
    assert shown_span(page) == (0, COMMITS - 1) and "from" not in visitor.query


@pytest.mark.parametrize("link", [".tabs a:text-is('All')", "a.suite:has-text('grid')", "a.stat:has-text('Regressed')"])
def test_an_order_outlasts_a_filter(visitor, link):
    page = visitor.open()
    page.get_by_role("button", name="Latest").click()
    page.fill("#search", "time")
    visitor.follow(page.locator(link))
    assert visitor.query["sort"] == "-latest"
    values = [float(row["value"]) for row in visitor.download_csv() if row["value"]]
    assert len(values) > 1 and values == sorted(values, reverse=True)


def test_the_chosen_commit_and_the_rows_asked_for_outlast_a_reload(visitor, lab):
    page = visitor.open("benchmark", name="grid.time_sum", at=lab.short(SLOWER + 2))
    page.get_by_role("application").press("ArrowLeft")
    page.get_by_role("button", name="Show more").click()
    visitor.reload()
    expect(page.locator(".readout .hash")).to_have_text(lab.short(SLOWER - 3))
    expect(visitor.rows("Side by side")).to_have_count(62)


def test_the_slash_leads_from_any_page_to_the_search(visitor):
    page = visitor.open("benchmark", name=SOFTMAX)
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
