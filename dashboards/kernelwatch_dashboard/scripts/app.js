// The frame around the pages: routing, the top bar and the global keys.
// site.py joins all scripts into one, with this file first.
"use strict";

let renderCount = 0;
let shownView;

/** `build` returns `{title, content, shown}`. The optional `shown` is called once the content is in place. */
const PAGES = [
  { id: "", label: "Overview", build: overviewPage },
  { id: "benchmark", build: benchmarkPage },
  { id: "changes", label: "Changes", build: changesPage },
  { id: "compare", label: "Compare", build: comparePage },
  { id: "roofline", label: "Roofline", build: rooflinePage },
];

function errorPage(title, text) {
  const home = el("a.link", { href: "#/" }, "Go to the overview");
  return { title, content: [el("h1.unseen", title), card("", emptyState(title, text, home))] };
}

async function buildPage() {
  const page = PAGES.find(({ id }) => id === currentRoute().page);
  if (!page) return errorPage("There is no such page", "The address may be mistyped, or come from another version.");
  if (!chosenMachineEnvs().length)
    return errorPage("There is no such machine", `No result here comes from ${urlParam("machine")}.`);
  return page.build();
}

async function render() {
  const main = document.querySelector("main");
  const thisRender = ++renderCount;
  main.setAttribute("aria-busy", "true");
  const page = await buildPage().catch(failurePage);
  // The reader may have moved on while data was loading.
  if (thisRender !== renderCount) return;
  const focused = document.activeElement?.dataset.key;
  const view = [currentRoute().page, urlParam("name"), urlParam("commit")].join("\n");
  const scroll = history.state?.scroll ?? (view === shownView ? scrollY : 0);
  clearCharts();
  fill(main, page.content);
  drawFrame();
  document.title = `${page.title} · ${site.project}`;
  scrollTo(0, scroll);
  const target = scrollToTarget();
  const refocused = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused);
  if (shownView !== undefined) (target ?? refocused ?? main).focus({ preventScroll: true });
  shownView = view;
  await Promise.resolve(page.shown?.()).catch((error) => fill(main, failurePage(error).content));
  if (thisRender === renderCount) main.setAttribute("aria-busy", "false");
}

/** The parameter `go` names an element to scroll to. It is then removed, so that a new filter does not scroll again. */
function scrollToTarget() {
  const target = document.getElementById(urlParam("go"));
  if (!target) return undefined;
  replaceParams({ go: "" });
  target.scrollIntoView();
  return target.querySelector("a");
}

function failurePage(error) {
  console.error(error);
  return errorPage("This page could not be shown", error.message);
}

function drawFrame() {
  const hasCeilings = site.work.some((work) => work.peakBytes);
  const links = PAGES.filter(({ id, label }) => label && (id !== "roofline" || hasCeilings));
  const link = ({ id, label }) =>
    el("a", { href: linkTo(id), "aria-current": id === currentRoute().page && "page" }, label);
  fill(document.querySelector(".top nav"), links.map(link));
  const machines = distinct(site.machineEnvs.map(({ machine }) => machine)).map((name) => [name, name]);
  fill(
    document.querySelector(".tools"),
    machines.length > 1 &&
      dropdown("Machine", [["", "All machines"], ...machines], urlParam("machine"), (machine) =>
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

function onKey(event) {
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

function onClick({ target }) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  // Back draws the page anew, so it needs to be told where the reader had scrolled to.
  if (target.closest("a[href^='#']")) history.replaceState({ scroll: scrollY }, "");
}

addEventListener("DOMContentLoaded", async () => {
  const main = document.querySelector("main");
  try {
    await loadSite(document.documentElement.dataset.index);
  } catch (error) {
    fill(main, failurePage(error).content);
    return;
  }
  history.scrollRestoration = "manual";
  document.querySelector(".skip").addEventListener("click", () => main.focus());
  addEventListener("hashchange", render);
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  DARK.addEventListener("change", render);
  render();
});
