// The search box and the filters above a table of series.

import { el, icon } from "./dom.js";
import { distinct } from "./lists.js";
import { navigate, replaceParams, urlParam, viewLink } from "./route.js";
import { fullName, parameters, parametersText, seriesOf } from "./series.js";
import { dropdown, emptyState } from "./widgets.js";

export const NO_FILTERS = { q: "", suite: "", param: "", value: "", show: "" };

function searchText(series) {
  const { id, folders } = series.machineEnv;
  series.text ??= [fullName(series), parametersText(series), id, ...folders].join(" ").toLowerCase();
  return series.text;
}

/** The rows that the address asks for. Every word of the search must occur, and none that starts with a minus. */
export function filtered(rows) {
  const words = urlParam("q").toLowerCase().split(/\s+/).filter(Boolean);
  const [suite, parameter, value] = ["suite", "param", "value"].map(urlParam);
  const occurs = (text, word) => (/^-./.test(word) ? !text.includes(word.slice(1)) : text.includes(word));
  const isWanted = ([name, one]) => name === parameter && (!value || one === value);
  return rows.filter((row) => {
    const series = seriesOf(row);
    if (suite && series.benchmark.suite !== suite) return false;
    if (parameter && !parameters(series).some(isWanted)) return false;
    return words.every((word) => occurs(searchText(series), word));
  });
}

export function filterBar(series, ...beside) {
  const search = el("input", {
    type: "search",
    id: "search",
    value: urlParam("q"),
    placeholder: "Search benchmarks",
    "aria-label": "Search benchmarks",
    autocomplete: "off",
    spellcheck: "false",
    oninput: () => replaceParams({ q: search.value }),
  });
  const benchmarks = distinct(series.map((one) => one.benchmark));
  const suites = distinct(benchmarks.map((one) => one.suite)).sort();
  const inSuite = benchmarks.filter((one) => !urlParam("suite") || one.suite === urlParam("suite"));
  const names = distinct(inSuite.flatMap((one) => one.axes)).sort();
  const withParameter = inSuite.filter((one) => one.axes.includes(urlParam("param"))).flatMap((one) => one.series);
  const pairs = withParameter.flatMap(parameters).filter(([name]) => name === urlParam("param"));
  const values = distinct(pairs.map(([, value]) => value));
  const choose = (name, label, any, choices, cleared) => {
    const offered = distinct([...choices, urlParam(name)]).filter(Boolean);
    const options = [["", any], ...offered.map((one) => [one, one])];
    return dropdown(label, options, urlParam(name), (value) => navigate({ [name]: value, ...cleared }));
  };
  return el(
    "div.bar",
    el("label.search", icon("search"), search, el("kbd.wide", "/")),
    (suites.length > 1 || urlParam("suite")) && choose("suite", "Suite", "All suites", suites),
    (names.length || urlParam("param")) && choose("param", "Parameter", "Any parameter", names, { value: "" }),
    urlParam("param") && choose("value", "Value", "Any value", values),
    beside,
  );
}

export function nothingMatches() {
  const clear = viewLink(NO_FILTERS, el("a.link", "Clear the filters"));
  return emptyState("No benchmark matches", "Try fewer words, or another filter.", clear);
}
