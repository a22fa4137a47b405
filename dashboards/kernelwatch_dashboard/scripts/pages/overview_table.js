// The overview's table of series.

const SERIES_VIEWS = [
  { id: "", label: "Active", holds: isActive },
  { id: "regressed", label: "Regressed", holds: hasRegressed },
  { id: "attention", label: "Failing or stale", holds: isFailingOrStale },
  { id: "all", label: "All", holds: () => true },
];

/** Open slowdowns in the code come first, then other open ones, each the largest first. Failing series follow. */
function byUrgency(series) {
  const withOpen = series.filter((one) => one.changes.some(isOpen));
  const others = series.filter((one) => !one.changes.some(isOpen));
  const inCodeFirst = (one) => notableChange(one).source !== "code";
  return [
    ...sortedBy(withOpen, inCodeFirst, (one) => largestFirst(notableChange(one))),
    ...sortedBy(others, (one) => one.health !== "failing"),
  ];
}

function overviewColumns(series, hasOneCommit) {
  const controlColumn = (name) => ({
    title: `vs ${name}`,
    hint: `How many times as fast as ${name}`,
    kind: "number wide",
    key: (one) => speedOver(one, name),
    cell: (one) => times(speedOver(one, name)),
  });
  function sparkTone(one) {
    if (one.changes.some(isOpen)) return "bad";
    return one.health === "ok" ? "" : "plain";
  }
  return [
    nameColumn(),
    machineColumn(series),
    { title: "History", when: !hasOneCommit, cell: (one) => sparkline(one, sparkTone(one)) },
    {
      title: "Latest",
      kind: hasOneCommit ? "number" : "number wide",
      key: (one) => one.value,
      cell: (one) => quantity(one.value, one.benchmark.unit),
    },
    {
      id: "change",
      title: "Detected change",
      hint: "The largest open regression, or else the last change that was detected",
      kind: "number",
      when: !hasOneCommit,
      key: (one) => notableChange(one)?.cost,
      cell: (one) => changeCell(notableChange(one)),
    },
    {
      title: "Noise",
      hint: "Nine in ten results lie this close to their level",
      kind: "number wide",
      when: series.some((one) => one.noise >= 0),
      key: (one) => one.noise,
      cell: (one) => Number.isFinite(one.noise) && el("span.muted", plusMinus(one.noise)),
    },
    ...controlNames(series).map(controlColumn),
    {
      title: "Roofline",
      hint: "The share reached of what the machine's bandwidth and arithmetic allow",
      kind: hasOneCommit ? "number" : "number wide",
      when: series.some((one) => one.work?.peakBytes),
      key: rooflineShare,
      cell: (one) => meter(rooflineShare(one)),
    },
    { title: "State", kind: hasOneCommit ? "" : "wide", when: series.some(statusCell), cell: statusCell },
  ];
}

function seriesCard(series, hasOneCommit) {
  const ranked = byUrgency(series.filter(chosenView(SERIES_VIEWS).holds));
  const columns = overviewColumns(ranked, hasOneCommit);
  const table = dataTable({ label: "Benchmarks", columns, rows: [], sortAs: "sort", empty: nothingMatches });
  const count = el("span.muted", { role: "status" });
  const views = el("div.end");
  function redraw() {
    // Controls have columns, and get rows of their own only if a filter asks for them.
    const wantsControls =
      urlParam("show") || urlParam("value") || controlNames(series).some((name) => urlParam("q").includes(name));
    const shown = filtered(wantsControls ? ranked : ranked.filter((one) => !one.isControl));
    table.show(shown);
    fill(count, counted(shown.length, "series", "series"));
    fill(views, viewTabs("Which series", SERIES_VIEWS));
  }
  redraw();
  const csvColumns = {
    ...SERIES_COLUMNS,
    commit: (one) => one.machineEnv.commits[one.runIndex]?.commit,
    ...fieldColumns("value", "noise"),
    change: (one) => notableChange(one)?.ratio,
    state: (one) => notableChange(one)?.state,
    health: (one) => one.health,
  };
  const download = csvButton(`${site.project}-benchmarks`, csvColumns, table.ordered);
  const node = card(["Benchmarks", count, views], filterBar(series, redraw, download), table);
  node.id = "benchmarks";
  return node;
}
