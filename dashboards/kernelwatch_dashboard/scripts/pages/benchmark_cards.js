// What stands around a benchmark's chart.
"use strict";

function seriesStats(series) {
  const { value, work, benchmark, testbed, health } = series;
  const last = testbed.commits[series.turn];
  const change = notableChange(series);
  const since = site.commits[series.since];
  const peers = contenders(series)
    .filter((other) => other.peer)
    .map(contenderOf);
  const part = rooflineShare(series);
  const [rate, unit, peak] = !work
    ? []
    : boundByMemory(work)
      ? [work.bytes, "B/s", work.peakBytes]
      : [work.flops, "FLOP/s", work.peakFlops];
  return [
    health !== "ok" &&
      stat({
        label: "State",
        value: capital(health),
        tone: health === "failing" ? "bad" : "",
        note: health === "skipped" ? "in every run" : `since ${since.id}`,
      }),
    last &&
      stat({
        label: "Latest",
        value: quantity(value, benchmark.unit),
        note: `at ${last.id}${series.higherIsBetter ? "; higher is better" : ""}`,
      }),
    change &&
      stat({
        label: isOpen(change) ? "Open regression" : "Last change",
        value: changeCell(change),
        note: `at ${change.event.commit.id}`,
        href: eventAddress(change.event),
      }),
    Number.isFinite(series.noise) &&
      stat({ label: "Noise", value: plusMinus(series.noise), note: "holds 9 in 10 results" }),
    peers.map(
      (name) =>
        speedOver(series, name) &&
        stat({ label: `Speed over ${name}`, value: times(speedOver(series, name)), note: "in the same run" }),
    ),
    rate &&
      stat({
        label: unit === "B/s" ? "Bandwidth" : "Arithmetic",
        value: quantity(rate / value, unit),
        note: peak ? `${share(part)} of the roofline${inCache(work) ? ", from cache" : ""}` : "no roofline on record",
      }),
  ];
}

function seriesChangesCard(series, { diffs }) {
  const newestFirst = series.changes.toReversed();
  const item = (change, nth) => {
    const commit = site.commits[change.place];
    return el(
      "li.event",
      el("div.size", delta(change.ratio, directionOf(change)), el("small", change.kind)),
      el(
        "div.story",
        el(
          "div.row",
          el("h3", el("a", { href: eventAddress(change.event) }, commitTitle(commit))),
          sourceBadge(change),
          stateBadge(change),
        ),
        el(
          "p",
          levelsText(change),
          Number.isFinite(change.high) && el("span.muted", ` · 99% interval ${intervalText(change)}`),
        ),
        evidenceOf(change) && el("p.muted", evidenceOf(change)),
        change.excuse && el("p.muted", `Accepted: ${change.excuse}`),
      ),
      el("div.when", commitRange(site.commits[change.before], commit), el("small", day(commit.date))),
      el("div.diff", codeChange(change, diffs, nth === 0)),
    );
  };
  return newestFirst.length && card("Changes", el("ul", newestFirst.map(item)));
}

/** The series on show; or for one alone, its other contenders. */
function siblingsCard(series, picked, lines) {
  const rows = picked.length > 1 ? picked : contenders(series);
  if (rows.length < 2) return "";
  const slowest = extent(rows.map((one) => one.value))[1];
  const rateOf = (one, amount, unit) => one.work?.[amount] > 0 && quantity(one.work[amount] / one.value, unit);
  const hasWork = rows.some((one) => one.work);
  const name = (one) => {
    const nth = lines.findIndex((line) => line.series === one);
    return el(
      "a",
      { href: seriesAddress(one) },
      nth < 0 ? el("span.key") : lineKey(nth),
      lineLabel(one, rows) || fullName(one),
    );
  };
  const columns = [
    { title: "Series", kind: "name", cell: name },
    { title: "History", kind: "wide", when: site.commits.length > 1, cell: (one) => sparkline(one, "plain") },
    {
      title: "Latest",
      kind: "number measure",
      key: (one) => one.value,
      cell: (one) =>
        meter(one.value / slowest, quantity(one.value, one.benchmark.unit)) || quantity(one.value, one.benchmark.unit),
    },
    {
      title: "Relative",
      hint: "To the series in focus",
      kind: "number",
      key: (one) => one.value,
      cell: (one) => times(one.value / series.value),
    },
    { title: "Bandwidth", kind: "number wide", when: hasWork, cell: (one) => rateOf(one, "bytes", "B/s") },
    { title: "Arithmetic", kind: "number wide", when: hasWork, cell: (one) => rateOf(one, "flops", "FLOP/s") },
    {
      title: "Roofline",
      kind: "number",
      when: rows.some((one) => one.work?.peakBytes),
      key: rooflineShare,
      cell: (one) => share(rooflineShare(one)),
    },
    { title: "State", kind: "wide", when: rows.some(statusCell), cell: statusCell },
  ];
  const note =
    picked.length > lines.length &&
    lines.length === MARKERS.length &&
    el("span.muted", `The chart shows ${lines.length} of ${whole(picked.length)}`);
  const table = dataTable({
    label: "Side by side",
    columns,
    rows,
    first: 12,
    sortAs: "sort",
    current: (one) => one === series,
  });
  return card(["Side by side", note], table);
}

function kernelsCard(kernels) {
  const item = (kernel) => {
    const figures = [
      { cpp: "C++", triton: "Triton" }[kernel.kind] ?? kernel.kind,
      kernel.launches > 1 && `${kernel.launches} launches`,
      kernel.registers && counted(kernel.registers, "register"),
      kernel.spilled && `${kernel.spilled} bytes spilled`,
      kernel.loads && counted(kernel.loads, "load") + (kernel.widest ? ` of up to ${kernel.widest} bits` : ""),
    ];
    const title = [el("code", kernel.name), " ", el("span.params", joined(figures))];
    return el(
      "div.body.kernel",
      kernel.source ? el("details", el("summary", title), listing(kernel.source)) : el("p", title),
    );
  };
  return (
    kernels.length && card(["Kernels", el("span.muted", "What one call launched in the latest run")], kernels.map(item))
  );
}

const TIMERS = { graph: "CUDA graph replay", events: "CUDA events, with the host's time", wall: "the wall clock" };

function aboutCard({ testbed, turn, work }, code) {
  const toolchain = Object.entries(toolchainAt(testbed, Number.isNaN(turn) ? Infinity : turn));
  const pairs = [
    ["machine", testbed.machine],
    ["environment", testbed.env],
    ["timed by", TIMERS[work?.timer]],
    ...toolchain.filter(([, value]) => value !== "none"),
  ];
  return el(
    "div.pair",
    card("Measured on", el("div.body", facts(pairs))),
    code && card("Definition", el("div.body", listing(code))),
  );
}
