// The frame around the pages: routing, the top bar and the global keys.
// This is the entry module, from which linker.py follows the imports.

import { el, fill, icon, keepingFocus } from "./dom.js";
import { distinct } from "./lists.js";
import { chosenMachineEnvs, loadSite, site } from "./model.js";
import { benchmarkPage } from "./pages/benchmark.js";
import { changesPage } from "./pages/changes.js";
import { comparePage } from "./pages/compare.js";
import { overviewPage } from "./pages/overview.js";
import { rooflinePage } from "./pages/roofline.js";
import { clearCharts } from "./plotly.js";
import {
  currentAddress,
  currentRoute,
  goTo,
  linkTo,
  navigate,
  onNavigation,
  rememberedScroll,
  rememberScroll,
  replaceParams,
  urlParam,
} from "./route.js";
import { DARK, switchTheme } from "./theme.js";
import { dropdown, errorPage, menu } from "./widgets.js";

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

async function buildPage() {
  const page = PAGES.find(({ id }) => id === currentRoute().page);
  if (!page) return errorPage("There is no such page", "The address may be mistyped, or come from another version.");
  if (!chosenMachineEnvs().length)
    return errorPage("There is no such machine", `No result here comes from ${urlParam("machine")}.`);
  return page.build();
}

async function render() {
  const main = document.querySelector("main");
  const [thisRender, builtFor] = [++renderCount, currentAddress()];
  main.setAttribute("aria-busy", "true");
  const page = await buildPage().catch(failurePage);
  // The reader may have moved on while data was loading, or used a control of the page before.
  if (thisRender !== renderCount) return;
  if (currentAddress() !== builtFor) return render();
  const view = [currentRoute().page, urlParam("name"), urlParam("commit")].join("\n");
  const scroll = rememberedScroll() ?? (view === shownView ? scrollY : 0);
  const keptFocus = keepingFocus(() => {
    clearCharts();
    fill(main, page.content);
    drawFrame();
  });
  document.title = `${page.title} · ${site.project}`;
  scrollTo(0, scroll);
  const target = scrollToTarget();
  if (shownView !== undefined && (target || !keptFocus)) (target ?? main).focus({ preventScroll: true });
  shownView = view;
  await Promise.resolve(page.shown?.()).catch((error) => fill(main, failurePage(error).content));
  if (thisRender === renderCount) main.setAttribute("aria-busy", "false");
}

/** The parameter `go` names an element to scroll to. It is then removed, so that a new filter does not scroll again. */
function scrollToTarget() {
  if (!urlParam("go")) return undefined;
  const target = document.getElementById(urlParam("go"));
  replaceParams({ go: "" });
  target?.scrollIntoView();
  return target?.querySelector("a") ?? target;
}

function failurePage(error) {
  console.error(error);
  return errorPage("This page could not be shown", error.message);
}

function drawFrame() {
  const hasCeilings = site.machineEnvs.some(({ roofline }) => roofline);
  const links = PAGES.filter(({ id, label }) => label && (id !== "roofline" || hasCeilings));
  const link = ({ id, label }) =>
    el("a", { href: linkTo(id), "aria-current": id === currentRoute().page && "page" }, label);
  fill(document.querySelector(".top nav"), links.map(link));
  const machines = distinct(site.machineEnvs.map(({ machine }) => machine)).map((name) => [name, name]);
  fill(
    document.querySelector(".tools"),
    site.branches.length > 1 && branchMenu(),
    machines.length > 1 &&
      dropdown("Machine", [["", "All machines"], ...machines], urlParam("machine"), (machine) =>
        navigate({ machine, on: "" }),
      ),
    el(
      "a.button.square",
      { href: site.feed, title: "Feed of regressions", "aria-label": "Feed of regressions" },
      icon("feed"),
    ),
    el(
      "button.button.square",
      { onclick: onThemeClick, title: "Light or dark", "aria-label": "Light or dark", "data-key": "theme" },
      icon("theme"),
    ),
  );
}

/** Each branch has a page of its own. */
function branchMenu() {
  const link = ([name, href]) => el("a.link", { href, "aria-current": name === site.branch && "true" }, name);
  const label = [icon("branch"), el("span.unseen", "Branch "), el("span.clip", site.branch)];
  return menu(label, el("h3", "Branches"), site.branches.map(link));
}

function onThemeClick() {
  switchTheme();
  render();
}

function onKey(event) {
  const open = document.querySelector(".menu[open]");
  if (event.key === "Escape" && open) {
    open.open = false;
    open.firstChild.focus();
  }
  if (event.key !== "/" || event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const search = document.getElementById("search");
  if (search) search.focus();
  else goTo(linkTo("", { go: "search" }));
}

function onClick({ target }) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  if (target.closest("a[href^='#']")) rememberScroll();
}

addEventListener("DOMContentLoaded", async () => {
  const main = document.querySelector("main");
  try {
    await loadSite(document.documentElement.dataset.index);
  } catch (error) {
    fill(main, failurePage(error).content);
    return;
  }
  document.querySelector(".skip").addEventListener("click", () => main.focus());
  onNavigation(render);
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  DARK.addEventListener("change", render);
  render();
});
