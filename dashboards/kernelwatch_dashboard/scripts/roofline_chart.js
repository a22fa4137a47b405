// The roofline chart. roofline.py gives its ceilings and the place of each mark.

import { el, fill } from "./dom.js";
import { quantity, scaleOf, share } from "./format.js";
import { extent, sorted } from "./lists.js";
import { contenderOf, rooflineShare, site } from "./model.js";
import { annotation, axisStyle, colour, drawChart, isTouch, lineKey, MARKERS } from "./plotly.js";
import { followAddress, goTo } from "./route.js";
import { seriesAddress, seriesLink } from "./series.js";
import { joined } from "./widgets.js";

export function rooflineChart({ peakBytes, peakFlops, noFlopsAt, noBytesAt }, all, rows) {
  const nameOf = (series) => contenderOf(series) || site.project;
  const names = sorted([...Map.groupBy(all, nameOf)], ([, members]) => members.length, true)
    .map(([name]) => name)
    .slice(0, MARKERS.length);
  // Several dtypes may share a peak.
  const peaks = Map.groupBy(Object.keys(peakFlops), (dtype) => peakFlops[dtype]);
  const ridges = [...peaks.keys()].map((peak) => peak / peakBytes);
  const [least, greatest] = extent([...all.map(({ work }) => work.x), ...ridges]);
  const [left, right] = [least / 2, greatest * 4];
  const ceilings = peaks.size ? [...peaks.keys()] : [right * peakBytes];
  const [bottom, top] = extent([...all.map(({ work }) => work.y), ...ceilings]);
  const [unit, factor] = scaleOf(top, "FLOP/s");
  const edgeLabels = { [noFlopsAt]: "no FLOPs", [noBytesAt]: "no bytes" };
  const plot = el("div.plot.tall", {
    role: "img",
    "aria-label": "The roofline. The table below holds the same figures.",
  });
  const reading = el("div.commit", el("span.muted.clip", "Point at a mark to read it."));
  const legend = names.map((name, nth) => el("span.reading", lineKey(nth), name));

  async function draw() {
    const groups = names.map((name) => rows().filter((series) => nameOf(series) === name && series.work.y > 0));
    const ink = colour("ink");
    const marks = groups.map((members, nth) => ({
      x: members.map(({ work }) => work.x),
      y: members.map(({ work }) => work.y / factor),
      mode: "markers",
      marker: { symbol: MARKERS[nth][0], size: 8, color: colour(`line${nth}`, 0.8) },
      zorder: -nth,
      hoverinfo: "none",
    }));
    const shade = { fill: "tozeroy", fillcolor: colour("accent", 0.06 / ceilings.length), zorder: -MARKERS.length };
    const roofs = ceilings.map((peak) => {
      const x = [left, peak / peakBytes, right];
      const y = x.map((one) => Math.min(one * peakBytes, peak) / factor);
      return { x, y, mode: "lines", line: { color: ink, width: 1 }, ...shade, hoverinfo: "skip" };
    });
    const note = (x, y, text) =>
      annotation(text, ink, { x: Math.log10(x), y: Math.log10(y / factor), xanchor: "right" });
    const midway = Math.sqrt(left * Math.min(right, ...ridges));
    const annotations = [
      note(midway, midway * peakBytes, `memory ${quantity(peakBytes, "B/s")}`),
      ...[...ceilingLabels(peaks)].map(([peak, texts]) => note(right, peak, texts.join(" · "))),
    ];
    const logAxis = { type: "log", dtick: 1, exponentformat: "none", fixedrange: true };
    const axis = (text, range) =>
      axisStyle({ ...logAxis, title: { text, font: { size: 11 } }, range: range.map(Math.log10) });
    const layout = {
      annotations,
      hovermode: "closest",
      dragmode: false,
      xaxis: { ...axis("Arithmetic intensity (FLOP/byte)", [left, right]), labelalias: edgeLabels },
      yaxis: axis(unit, [bottom / factor / 3, (3 * top) / factor]),
    };
    if (!(await drawChart(plot, [...marks, ...roofs], layout))) return;
    const seriesAt = ({ points: [{ curveNumber, pointNumber }] }) => groups[curveNumber][pointNumber];
    for (const event of ["plotly_hover", "plotly_click"]) plot.removeAllListeners(event);
    plot.on("plotly_hover", (event) => read(seriesAt(event)));
    plot.on("plotly_click", (event) => {
      if (isTouch()) read(seriesAt(event));
      else goTo(seriesAddress(seriesAt(event)));
    });
  }

  function read(series) {
    const figures = [
      quantity(series.work.flopRate, "FLOP/s"),
      quantity(series.work.byteRate, "B/s"),
      `${share(rooflineShare(series))} of the roofline`,
    ];
    fill(reading, el("b.clip", seriesLink(series)), el("span.muted.clip", joined(figures)));
  }

  const node = el("div", el("div.readout", reading, el("div.readings", legend)), el("div.frame", plot));
  return { node: followAddress(node, draw), draw };
}

/** The texts by height. Ceilings that lie close together share one label, at the highest of them. */
function ceilingLabels(peaks) {
  const labels = new Map();
  for (const [peak, dtypes] of sorted([...peaks], ([height]) => height, true)) {
    const at = [...labels.keys()].find((height) => height < 1.6 * peak) ?? peak;
    const text = `${dtypes.join(", ")} ${quantity(peak, "FLOP/s")}`;
    labels.set(at, [...(labels.get(at) ?? []), text]);
  }
  return labels;
}
