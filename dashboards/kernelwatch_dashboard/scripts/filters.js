// The search box and the filters above a table of series.
"use strict";

function searchText(series) {
  return (series.text ??= `${fullName(series)} ${parametersText(series)} ${series.testbed.id}`.toLowerCase());
}

/** The rows that the address asks for. Every word of the search must occur, and none that starts with a minus. */
function filtered(rows, seriesOf) {
  const words = asked("q").toLowerCase().split(/\s+/).filter(Boolean);
  const [suite, parameter, value] = ["suite", "param", "value"].map(asked);
  const occurs = (text, word) => (/^-./.test(word) ? !text.includes(word.slice(1)) : text.includes(word));
  return rows.filter((row) => {
    const series = seriesOf(row);
    if (suite && series.benchmark.suite !== suite) return false;
    if (parameter && !parameters(series).some(([name, one]) => name === parameter && (!value || one === value)))
      return false;
    return words.every((word) => occurs(searchText(series), word));
  });
}

/** Calls `redraw` whenever what `filtered` gives may have changed. */
function filterBar(series, redraw, ...beside) {
  const search = el("input", {
    type: "search",
    id: "search",
    value: asked("q"),
    placeholder: "Search benchmarks",
    "aria-label": "Search benchmarks",
    autocomplete: "off",
    spellcheck: "false",
    oninput: () => {
      remember({ q: search.value });
      redraw();
    },
  });
  const benchmarks = distinct(series.map((one) => one.benchmark));
  const suites = distinct(benchmarks.map((one) => one.suite)).sort();
  const inSuite = benchmarks.filter((one) => !asked("suite") || one.suite === asked("suite"));
  const names = distinct(inSuite.flatMap((one) => one.axes)).sort();
  const having = inSuite.filter((one) => one.axes.includes(asked("param"))).flatMap((one) => one.series);
  const values = distinct(
    having
      .flatMap(parameters)
      .filter(([name]) => name === asked("param"))
      .map(([, value]) => value),
  );
  const choose = (name, label, any, choices, cleared) => {
    const all = distinct([...choices, asked(name)])
      .filter(Boolean)
      .map((one) => [one, one]);
    return dropdown(label, [["", any], ...all], asked(name), (value) => navigate({ [name]: value, ...cleared }));
  };
  return el(
    "div.bar",
    el("label.search", icon("search"), search, el("kbd.wide", "/")),
    (suites.length > 1 || asked("suite")) && choose("suite", "Suite", "All suites", suites),
    (names.length || asked("param")) && choose("param", "Parameter", "Any parameter", names, { value: "" }),
    asked("param") && choose("value", "Value", "Any value", values),
    beside,
  );
}

function nothingMatches() {
  const href = linkWith({ q: "", suite: "", param: "", value: "", show: "" });
  return emptyState(
    "No benchmark matches",
    "Try fewer words, or another filter.",
    el("a.link", { href }, "Clear the filters"),
  );
}
