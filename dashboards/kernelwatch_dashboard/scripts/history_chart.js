// The zoomable history of a few series, with a readout of the commit under the pointer or the arrow keys.

import { el, fill } from "./dom.js";
import { capitalise, counted, day, plusMinus, quantity, scaleOf } from "./format.js";
import {
  bandTrace,
  commitTicks,
  historyMarks,
  lineTraces,
  markCeiling,
  measured,
  setupChanges,
  valueRange,
} from "./history_traces.js";
import { distinct, extent, maxBy, sorted } from "./lists.js";
import { metricValue } from "./metrics.js";
import { findCommit, site } from "./model.js";
import { axisStyle, drawChart, escapeMarkup, lineKey } from "./plotly.js";
import { followAddress, linkTo, replaceParams, urlParam, viewLink } from "./route.js";
import { fullName } from "./series.js";
import { commitLink } from "./widgets.js";
import { isWithin, zoomedSpan, zoomParams } from "./zoom.js";

/** Returns the `node` to place, the `zoom` buttons, and `draw`, to be called once the node is on the page. */
export function historyChart({ lines, focus, segments, metric, logarithmic }) {
  const unit = metric.unit ?? focus.series.benchmark.unit;
  const indexes = sorted(distinct(lines.flatMap(({ points }) => points.map((point) => point.commit.index))), Number);
  const everything = [indexes[0], indexes.at(-1)];
  const span = () => zoomedSpan(everything);
  const zoomTo = (wanted, others) => replaceParams({ ...zoomParams(wanted, everything), ...others });
  // The commit in the readout. The pointer moves it without choosing it; a click or a key puts it in the address.
  let cursor;

  const readout = el("div.readout", { "aria-live": "polite" });
  const notice = el("p.notice", { role: "status" });
  const hairline = el("div.hairline");
  const plot = el("div.plot");
  const label = `History of ${fullName(focus.series)}. Arrow keys move between commits, plus and minus zoom, and 0 shows all.`;
  const frame = el("div.frame", { tabindex: 0, role: "application", "aria-label": label, onkeydown }, plot, hairline);
  const reset = el("button.button", { onclick: () => zoomTo(everything) }, "Reset");
  const zoomButton = (sign, name, factor) =>
    el("button.button.square", { onclick: () => zoomBy(factor), "aria-label": name }, sign);

  async function draw() {
    const [first, last] = span();
    const padding = (last - first) / 100;
    const range = [first - 0.5 - padding, last + 0.5 + padding];
    const visible = ({ commit }) => isWithin(commit.index, [first, last]);
    const ceiling = focus.series.work?.[metric.peak];
    const values = lines.flatMap(({ series, points }) => {
      const shown = measured(points).filter(visible);
      return shown.map(({ value }) => metricValue(metric, series, value));
    });
    const [unitName, factor] = scaleOf(extent(values.map(Math.abs))[1], unit);
    const view = { focus, segments, metric, factor, visible, range, width: plot.clientWidth - 80 };
    const traces = [
      bandTrace(view, lines.indexOf(focus)),
      ...lines.flatMap((line, nth) => lineTraces(line, nth, view)),
    ];
    const marks = historyMarks(view);
    if (ceiling) markCeiling(marks, ceiling / factor, `roofline ${quantity(ceiling, unit)}`, logarithmic);
    const heights = [...values, ceiling].map((value) => value / factor);
    const layout = {
      ...marks,
      hovermode: "x",
      hoverdistance: -1,
      xaxis: axisStyle({
        range,
        showgrid: false,
        showline: true,
        tickangle: 0,
        showspikes: false,
        ...commitTicks(view),
      }),
      yaxis: axisStyle({
        type: logarithmic ? "log" : "linear",
        range: valueRange(heights, logarithmic),
        fixedrange: true,
        ticksuffix: unitName && ` ${escapeMarkup(unitName)}`,
        exponentformat: "none",
        minorloglabels: "complete",
        nticks: 7,
      }),
      // For the marks of failed runs, which have no value.
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    };
    reset.disabled = !urlParam("from") && !urlParam("to");
    const isEmpty = !values.some((value) => (logarithmic ? value > 0 : Number.isFinite(value)));
    frame.classList.toggle("blank", isEmpty);
    fill(notice, whatIsMissing(lines, visible, values, logarithmic));
    showReadout(chosenCommit());
    const isFirstDrawing = !plot.on;
    if (!(await drawChart(plot, traces, layout))) return;
    if (isFirstDrawing) listen();
    showReadout(cursor);
  }

  function listen() {
    plot.on("plotly_hover", ({ xvals }) => showReadout(nearest(xvals[0])));
    plot.on("plotly_click", ({ points }) => select(nearest(points[0].x)));
    plot.on("plotly_doubleclick", () => zoomTo(everything));
    plot.on("plotly_relayout", (moved) => {
      const [left, right] = [moved["xaxis.range[0]"], moved["xaxis.range[1]"]];
      if (left !== undefined && right !== undefined) zoomTo([left, right]);
    });
    plot.on("plotly_afterplot", () => showReadout(cursor));
  }

  function chosenCommit() {
    const [at, shown] = [findCommit(urlParam("at"))?.index, span()];
    if (isWithin(at, shown)) return at;
    const latest = focus.points.findLast(({ commit }) => isWithin(commit.index, shown));
    return latest?.commit.index ?? shown[1];
  }

  const nearest = (x) => maxBy(indexes, (index) => -Math.abs(index - x));

  function zoomBy(factor) {
    const [first, last] = span();
    const [least, most] = factor < 1 ? [first, last] : everything;
    const width = Math.max(2, (last - first) * factor);
    const left = Math.max(least, Math.min(cursor - width / 2, most - width));
    zoomTo([left, left + width], { at: site.commits[cursor].id });
  }

  function select(index) {
    const [first, last] = span();
    const beyond = index - Math.max(first, Math.min(last, index));
    const at = site.commits[index].id;
    if (beyond) zoomTo([first + beyond, last + beyond], { at });
    else replaceParams({ at });
  }

  function onkeydown(event) {
    const action = {
      ArrowLeft: () => select(indexes.findLast((index) => index < cursor) ?? indexes[0]),
      ArrowRight: () => select(indexes.find((index) => index > cursor) ?? indexes.at(-1)),
      Home: () => select(indexes[0]),
      End: () => select(indexes.at(-1)),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      0: () => zoomTo(everything),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function showReadout(index) {
    if (index !== cursor || !readout.firstChild)
      fill(readout, commitReadout(site.commits[index], { lines, focus, metric, unit }));
    cursor = index;
    // The transparent rectangle that takes the pointer is the plot's own area.
    const area = plot.querySelector(".nsewdrag")?.getBBox();
    hairline.hidden = !area || !isWithin(index, span());
    if (hairline.hidden) return;
    const [left, right] = plot.layout.xaxis.range;
    const x = area.x + (area.width * (index - left)) / (right - left);
    Object.assign(hairline.style, { left: `${x}px`, top: `${area.y}px`, height: `${area.height}px` });
  }

  showReadout(chosenCommit());
  return {
    node: followAddress(el("div", readout, notice, frame), draw),
    zoom: [zoomButton("+", "Zoom in", 0.5), zoomButton("−", "Zoom out", 2), reset],
    draw,
  };
}

/** Says which of the lines' results the chart cannot show, and offers the way out. */
function whatIsMissing(lines, visible, values, logarithmic) {
  const wayOut = (changes, text) => viewLink(changes, el("a.link", text));
  const unzoom = (urlParam("from") || urlParam("to")) && wayOut({ from: "", to: "" }, "Show all commits");
  const absent = lines.filter(({ points }) => !points.some(visible));
  if (absent.length === lines.length) return ["No results in this range. ", unzoom];
  if (!values.length) return ["No run in this range gave a value. ", unzoom];
  const undrawn = logarithmic ? values.filter((value) => value <= 0).length : 0;
  const linear = wayOut({ scale: "" }, "Use a linear scale");
  return [
    absent.length && [`No results in this range for ${absent.map(({ label }) => label).join("; ")}. `, unzoom, " "],
    undrawn && [`A log scale cannot show ${counted(undrawn, "result")} at or below zero. `, linear],
  ];
}

/** It stays when the pointer leaves the chart, so that its links can be followed. */
function commitReadout(commit, { lines, focus, metric, unit }) {
  function valueText(series, point) {
    if (!point) return "not measured";
    return point.status === "ok" ? quantity(metricValue(metric, series, point.value), unit) : point.status;
  }
  function reading({ series, points, label }, nth) {
    const point = points.findLast((one) => one.commit === commit);
    const margin = lines.length === 1 && point && (point.high - point.low) / 2 / Math.abs(point.value);
    const interval = Number.isFinite(margin) && margin >= 0.0005 && el("span.muted", plusMinus(margin));
    const value = [el("b", valueText(series, point)), interval];
    return el("span.reading", lineKey(nth), label && el("span.muted", label), value);
  }
  const previous = measured(focus.points).findLast((point) => point.commit.index < commit.index)?.commit;
  const href = previous && linkTo("compare", { base: previous.id, head: commit.id });
  const compare = previous && el("a.link.end.wide", { href }, "Compare with previous");
  const subject = el("b.clip", { title: commit.subject }, commit.subject);
  const setups = setupChanges(focus);
  const warning = setups
    .filter(({ commitIndex }) => commitIndex === commit.index)
    .map(({ text }) => text)
    .join("; ");
  return [
    el("div.commit", commitLink(commit), subject, el("span.muted", day(commit.date)), compare),
    el("div.readings", lines.map(reading)),
    setups.length && el("p.setup.clip.toned.warn", { title: warning }, capitalise(warning)),
  ];
}
