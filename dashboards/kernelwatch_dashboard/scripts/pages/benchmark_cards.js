// The statistics and cards around a benchmark's chart.

import { el } from "../dom.js";
import {
  codeChange,
  eventAddress,
  eventCommits,
  eventPlace,
  eventTitle,
  intervalText,
  levelsText,
  remarksOn,
} from "../events.js";
import { capitalise, counted, day, integer, plusMinus, quantity, share, times } from "../format.js";
import { extent, sortedBy } from "../lists.js";
import { boundingRate } from "../metrics.js";
import {
  contenderOf,
  contenders,
  isMemory,
  isUnresolved,
  largestFirst,
  lastingFailure,
  latestMemory,
  memoryOf,
  rooflineShare,
  site,
  speedOver,
  stateOrder,
  timedOf,
  toolchainAt,
} from "../model.js";
import { lineKey, MARKERS } from "../plotly.js";
import { viewLink } from "../route.js";
import { fullName, latestText, lineLabel, seriesAddress, seriesParams, sparkline, underName } from "../series.js";
import { changeCell, changeSize, newBadge, notableChange, sourceBadge, stateBadge, statusCell } from "../status.js";
import { dataTable } from "../table.js";
import { card, codeBlock, facts, joined, meter, stat } from "../widgets.js";

export function seriesStats(series) {
  const { health, noise } = series;
  const stats = [];
  const failure = lastingFailure(series);
  if (health !== "ok") {
    const since = failure ? `began ${eventPlace(failure.event)}` : `since ${site.commits[series.since].id}`;
    stats.push({
      label: "State",
      value: capitalise(health),
      tone: health === "failing" ? "bad" : "",
      note: health === "skipped" ? "in every run" : since,
      href: failure && eventAddress(failure.event),
    });
  }
  const last = series.machineEnv.commits[series.runIndex];
  if (last) {
    const note = series.higherIsBetter ? `at ${last.id}; higher is better` : `at ${last.id}`;
    const label = health === "ok" ? "Latest" : "Last value";
    stats.push({ label, value: quantity(series.lastValue, series.benchmark.unit), note });
  }
  const change = notableChange(series);
  if (change && change !== failure) {
    const open = change.blamesCode ? "Open regression" : "Slower, not from the code";
    const labels = { open, unconfirmed: "Unconfirmed", recovering: "Recovering" };
    const label = labels[change.state] ?? "Last change";
    stats.push({ label, value: changeCell(change), note: eventPlace(change.event), href: eventAddress(change.event) });
  }
  if (Number.isFinite(noise)) stats.push({ label: "Noise", value: plusMinus(noise), note: "holds 9 in 10 results" });
  if (last && series.tooFew) stats.push({ label: "Noise", value: "Unknown", note: "too few results to tell" });
  for (const control of contenders(series).filter((other) => other.isControl)) {
    const speed = speedOver(series, contenderOf(control));
    if (speed)
      stats.push({ label: `Speed over ${contenderOf(control)}`, value: times(speed), note: "in the same run" });
  }
  return [stats.map(stat), series.work && rateStat(series), counterpartStat(series)];
}

/** The peak memory beside a call's time, or the time beside its memory. */
function counterpartStat(series) {
  const other = Number.isFinite(latestMemory(series)) ? memoryOf(series) : timedOf(series);
  if (!other) return "";
  const change = notableChange(other);
  const note = change && isUnresolved(change) ? [changeCell(change), ` ${eventPlace(change.event)}`] : "of one call";
  const label = isMemory(other) ? "Peak memory" : "Time";
  return stat({ label, value: latestText(other), note, href: seriesAddress(other) });
}

/** The bandwidth or the arithmetic rate, whichever bounds the series. */
function rateStat({ work }) {
  const { title, unit, latest } = boundingRate(work);
  const reached = `${share(work.share)} of the roofline${work.inCache ? ", from cache" : ""}`;
  const note = work.share ? reached : "no roofline on record";
  return work[latest] && stat({ label: title, value: quantity(work[latest], unit), note });
}

/** A change is named by its event's commit, which other machines may have narrowed down. */
export function seriesChangesCard(series, { diffs }) {
  const changes = sortedBy(series.changes, stateOrder, largestFirst);
  const item = (change, nth) => {
    const { event } = change;
    const title = el("h3", el("a", { href: eventAddress(event) }, eventTitle(event)));
    const interval = intervalText(change) !== "" && el("span.muted", ` · 99% interval ${intervalText(change)}`);
    const remarks = remarksOn(change);
    return el(
      "li.event",
      el("div.size", changeSize(change), el("small", change.kind)),
      el(
        "div.story",
        el("div.row", title, newBadge(event), sourceBadge(change), stateBadge(change)),
        el("p", levelsText(change), interval),
        remarks.length && el("p.muted", remarks),
        change.acceptedReason && el("p.muted", `Accepted: ${change.acceptedReason}`),
      ),
      el("div.when", eventCommits(event), el("small", day(event.commit.date))),
      el("div.diff", codeChange(change, diffs, nth === 0)),
    );
  };
  return changes.length && card("Changes", el("ul", changes.map(item)));
}

/** A table of the picked series. If only one is picked, it shows that one's contenders. */
export function siblingsCard(series, picked, lines) {
  const rows = picked.length > 1 ? picked : contenders(series);
  if (rows.length < 2) return "";
  const slowest = extent(rows.map((one) => one.value))[1];
  const hasWork = rows.some((one) => one.work);
  const unpicked = Object.fromEntries(series.reprs.map((_, axis) => [`p${axis}`, ""]));
  const name = (one) => {
    const nth = lines.findIndex((line) => line.series === one);
    const symbol = nth < 0 ? el("span.key") : lineKey(nth);
    const link = el("a", symbol, lineLabel(one, rows) || fullName(one));
    return [viewLink({ ...unpicked, ...seriesParams(one) }, link), underName(statusCell(one))];
  };
  const latest = (one) => meter(one.value / slowest, latestText(one)) || latestText(one);
  const columns = [
    { title: "Series", kind: "name", cell: name },
    { title: "History", kind: "wide", when: site.commits.length > 1, cell: (one) => sparkline(one, "plain") },
    { title: "Latest", kind: "number measure", key: (one) => one.value, cell: latest },
    {
      title: "Relative",
      hint: "To the series in focus",
      kind: "number",
      key: (one) => one.value,
      cell: (one) => times(one.value / series.value),
    },
    {
      title: "Memory",
      kind: "number wide",
      when: rows.some(memoryOf),
      key: latestMemory,
      cell: (one) => quantity(latestMemory(one), "bytes"),
    },
    { title: "Bandwidth", kind: "number wide", when: hasWork, cell: (one) => quantity(one.work?.byteRate, "B/s") },
    { title: "Arithmetic", kind: "number wide", when: hasWork, cell: (one) => quantity(one.work?.flopRate, "FLOP/s") },
    {
      title: "Roofline",
      kind: "number",
      when: rows.some((one) => one.work?.peakBytes),
      key: rooflineShare,
      cell: (one) => share(rooflineShare(one)),
    },
    { title: "State", kind: "wide", when: rows.some(statusCell), cell: statusCell },
  ];
  const chartIsFull = picked.length > lines.length && lines.length === MARKERS.length;
  const note = chartIsFull && el("span.muted", `The chart shows ${lines.length} of ${integer(picked.length)}`);
  const current = (one) => one === series;
  const table = dataTable({ label: "Side by side", columns, rows: () => rows, first: 12, current });
  return card(["Side by side", note], table);
}

export function kernelsCard(kernels) {
  const item = (kernel) => {
    const figures = [
      { cpp: "C++", cuda: "CUDA", triton: "Triton" }[kernel.kind] ?? kernel.kind,
      kernel.launches > 1 && `${kernel.launches} launches`,
      kernel.registers && counted(kernel.registers, "register"),
      kernel.spilled && `${kernel.spilled} bytes spilled`,
      kernel.loads && counted(kernel.loads, "load") + (kernel.widest ? ` of up to ${kernel.widest} bits` : ""),
    ];
    const title = [el("code", kernel.name), " ", el("span.params", joined(figures))];
    const body = kernel.source ? el("details", el("summary", title), codeBlock(kernel.source)) : el("p", title);
    return el("div.body.kernel", body);
  };
  const note = el("span.muted", "What one call launched in the latest run");
  return kernels.length && card(["Kernels", note], kernels.map(item));
}

const TIMERS = {
  graph: "CUDA graph replay",
  queued: "CUDA events, without the host's time",
  events: "CUDA events, with the host's time",
  wall: "the wall clock",
};

export function aboutCard({ machineEnv, runIndex, work }, code) {
  const toolchain = Object.entries(toolchainAt(machineEnv, Number.isNaN(runIndex) ? Infinity : runIndex));
  const pairs = [
    ["machine", machineEnv.machine],
    ["environment", machineEnv.env],
    ["timed by", TIMERS[work?.timer]],
    ...toolchain.filter(([, value]) => value !== "none"),
  ];
  return el(
    "div.pair",
    card("Measured on", el("div.body", facts(pairs))),
    code && card("Definition", el("div.body", codeBlock(code))),
  );
}
