// The overview's table of series.
"use strict";

const SERIES_VIEWS = new Map([
  ["", ["Active", isActive]],
  ["regressed", ["Regressed", hasRegressed]],
  ["attention", ["Failing or stale", isUnwell]],
  ["all", ["All", () => true]],
]);

function healthBadge(health) {
  const [tone, symbol] = { failing: ["bad", "cross"], stale: ["warn", "clock"], unread: ["warn", "alert"] }[health] ?? [
    "plain",
  ];
  return health !== "ok" && badge(tone, capital(health), symbol);
}

/** A series' largest open regression; failing that, its latest change. */
function notableChange({ changes }) {
  return most(changes.filter(isOpen), severity) ?? changes.findLast(({ source }) => source !== "benchmark");
}

function urgency(series) {
  const change = notableChange(series);
  if (change && isOpen(change)) return (change.source === "code" ? 3 : 2) + Math.tanh(severity(change) / 4);
  return series.health === "failing" ? 1 : 0;
}

function changeCell(change) {
  if (!change) return "";
  const settled = ["accepted", "recovered", "retired"].includes(change.state);
  return delta(change.ratio, settled ? "" : change.direction);
}

function statusCell(series) {
  const change = notableChange(series);
  return (
    healthBadge(series.health) ||
    (change && (isOpen(change) && change.source !== "code" ? sourceBadge(change) : stateBadge(change)))
  );
}

function seriesColumnsFor(series, young) {
  const own = (one) => one;
  const peerColumn = (name) => ({
    title: `vs ${name}`,
    hint: `How many times as fast as ${name}`,
    kind: "number wide",
    key: (one) => speedOver(one, name),
    cell: (one) => times(speedOver(one, name)),
  });
  const toneOf = (one) => (one.changes.some(isOpen) ? "bad" : one.health === "ok" ? "" : "plain");
  return [
    nameColumn(own),
    testbedColumn(own, series),
    { title: "History", when: !young, cell: (one) => sparkline(one, toneOf(one)) },
    {
      title: "Latest",
      kind: young ? "number" : "number wide",
      key: (one) => one.value,
      cell: (one) => quantity(one.value, one.benchmark.unit),
    },
    {
      title: "Change",
      hint: "The largest open regression, or else the latest change",
      kind: "number",
      when: !young,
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
    ...peerNames(series).map(peerColumn),
    {
      title: "Roofline",
      hint: "The share reached of what the machine's bandwidth and arithmetic allow",
      kind: young ? "number" : "number wide",
      when: series.some((one) => one.work?.peakBytes),
      key: rooflineShare,
      cell: (one) => meter(rooflineShare(one)),
    },
    { title: "State", kind: young ? "" : "wide", when: series.some(statusCell), cell: statusCell },
  ];
}

function seriesCard(series, young) {
  const [, inView] = SERIES_VIEWS.get(asked("show")) ?? SERIES_VIEWS.get("");
  const ranked = sorted(series.filter(inView), urgency, true);
  // Peers stand in the columns, and have rows only when they are asked for.
  const wantsPeers = () =>
    asked("show") || asked("value") || peerNames(series).some((name) => asked("q").includes(name));
  const rows = () => filtered(wantsPeers() ? ranked : ranked.filter((one) => !one.peer), (one) => one);
  const table = dataTable({
    label: "Benchmarks",
    columns: seriesColumnsFor(ranked, young),
    rows: [],
    sortAs: "sort",
    empty: nothingMatches,
  });
  const count = el("span.muted", { role: "status" });
  const views = el("div.end");
  function redraw() {
    const shown = rows();
    table.show(shown);
    fill(count, counted(shown.length, "series", "series"));
    fill(
      views,
      segments(
        "show",
        "Which series",
        [...SERIES_VIEWS].map(([value, [label]]) => [value, label]),
      ),
    );
  }
  redraw();
  const download = csvButton(
    `${site.project}-benchmarks`,
    {
      ...seriesColumns((one) => one),
      commit: (one) => one.testbed.commits[one.turn]?.commit,
      value: (one) => one.value,
      noise: (one) => one.noise,
      change: (one) => notableChange(one)?.ratio,
      state: (one) => notableChange(one)?.state,
      health: (one) => one.health,
    },
    table.ordered,
  );
  return Object.assign(card(["Benchmarks", count, views], filterBar(series, redraw, download), table), {
    id: "benchmarks",
  });
}
