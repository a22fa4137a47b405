// The frame: picks the page from the address, and holds the machine filter, the theme and the keys.
"use strict";

let drawings = 0;
let shownPlace;

/** Each page gives a `title` and its `content`, and perhaps `shown`, to be called once that is in the document. */
const pages = () =>
  new Map([
    ["", overviewPage],
    ["benchmark", benchmarkPage],
    ["changes", changesPage],
    ["compare", comparePage],
    ["roofline", rooflinePage],
  ]);

function deadEnd(title, text) {
  const home = el("a.link", { href: "#/" }, "Go to the overview");
  return { title, content: [el("h1.unseen", title), card("", emptyState(title, text, home))] };
}

async function buildPage() {
  const page = pages().get(currentRoute().page);
  if (!page) return deadEnd("There is no such page", "The address may be mistyped, or come from another version.");
  if (!chosenTestbeds().length)
    return deadEnd("There is no such machine", `No result here comes from ${asked("machine")}.`);
  return page();
}

async function render() {
  const main = document.querySelector("main");
  const drawing = ++drawings;
  main.setAttribute("aria-busy", "true");
  const page = await buildPage().catch(failure);
  // The reader may have moved on while data was loading.
  if (drawing !== drawings) return;
  const focused = document.activeElement?.dataset.key;
  const place = [currentRoute().page, asked("name"), asked("commit")].join("\n");
  const height = history.state?.height ?? (place === shownPlace ? scrollY : 0);
  clearCharts();
  fill(main, page.content);
  drawFrame();
  document.title = `${page.title} · ${site.project}`;
  scrollTo(0, height);
  const goal = takeGoal();
  const again = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused);
  if (shownPlace !== undefined) (goal ?? again ?? main).focus({ preventScroll: true });
  shownPlace = place;
  await Promise.resolve(page.shown?.()).catch((error) => fill(main, failure(error).content));
  if (drawing === drawings) main.setAttribute("aria-busy", "false");
}

/** A link may name a part of the page to go to. That holds once, and not for each later change of a filter. */
function takeGoal() {
  const goal = document.getElementById(asked("go"));
  if (!goal) return undefined;
  remember({ go: "" });
  goal.scrollIntoView();
  return goal.querySelector("a");
}

function failure(error) {
  console.error(error);
  return deadEnd("This page could not be shown", error.message);
}

function drawFrame() {
  const links = [
    ["", "Overview"],
    ["changes", "Changes"],
    ["compare", "Compare"],
  ];
  if (site.work.some((work) => work.peakBytes)) links.push(["roofline", "Roofline"]);
  const link = ([page, title]) =>
    el("a", { href: linkTo(page), "aria-current": page === currentRoute().page && "page" }, title);
  fill(document.querySelector(".top nav"), links.map(link));
  const machines = distinct(site.testbeds.map(({ machine }) => machine)).map((name) => [name, name]);
  fill(
    document.querySelector(".tools"),
    machines.length > 1 &&
      dropdown("Machine", [["", "All machines"], ...machines], asked("machine"), (machine) =>
        navigate({ machine, on: "" }),
      ),
    el(
      "a.button.square",
      { href: "regressions.xml", title: "Feed of regressions", "aria-label": "Feed of regressions" },
      icon("feed"),
    ),
    el(
      "button.button.square",
      { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark", "data-key": "theme" },
      icon("theme"),
    ),
  );
}

function press(event) {
  const open = document.querySelector(".menu[open]");
  if (event.key === "Escape" && open) {
    open.open = false;
    open.firstChild.focus();
  }
  if (event.key !== "/" || event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const search = () => document.getElementById("search");
  if (search()) return search().focus();
  history.pushState(null, "", linkTo(""));
  render().then(() => search()?.focus());
}

function click({ target }) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  // So that Back returns to the same spot, though the page is drawn anew.
  if (target.closest("a[href^='#']")) history.replaceState({ height: scrollY }, "");
}

addEventListener("DOMContentLoaded", async () => {
  const main = document.querySelector("main");
  try {
    await loadSite(document.documentElement.dataset.index);
  } catch (error) {
    fill(main, failure(error).content);
    return;
  }
  history.scrollRestoration = "manual";
  document.querySelector(".skip").addEventListener("click", () => main.focus());
  addEventListener("hashchange", render);
  addEventListener("keydown", press);
  addEventListener("click", click);
  DARK.addEventListener("change", render);
  render();
});
