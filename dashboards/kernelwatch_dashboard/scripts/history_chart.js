// The zoomable history of a few series, with a readout of the commit under the pointer or the arrow keys.

// What the y axis can show. A rate's id names the field of `series.work` that it divides by the time.
const VALUE = { id: "", title: "Time" };
const RATES = [
  { id: "bytes", title: "Bandwidth", unit: "B/s", peak: "peakBytes" },
  { id: "flops", title: "Arithmetic", unit: "FLOP/s", peak: "peakFlops" },
];
const boundingRate = (work) => (boundByMemory(work) ? RATES[0] : RATES[1]);
const metricValue = (metric, series, value) => (metric === VALUE ? value : series.work?.[metric.id] / value);

/** Returns the `node` to place, the `zoom` buttons, and `draw`, to be called once the node is on the page. */
function historyChart({ lines, focus, segments, metric, logarithmic }) {
  const unit = metric.unit ?? focus.series.benchmark.unit;
  const indexes = sorted(distinct(lines.flatMap(({ points }) => points.map((point) => point.commit.index))), Number);
  const everything = [indexes[0], indexes.at(-1)];
  const ends = [
    findCommit(urlParam("from"))?.index ?? everything[0],
    findCommit(urlParam("to"))?.index ?? everything[1],
  ];
  let span = sorted(ends, Number);
  let cursor = findCommit(urlParam("at"))?.index ?? focus.points.at(-1).commit.index;

  const readout = el("div.readout", { "aria-live": "polite" });
  const hairline = el("div.hairline");
  const plot = el("div.plot");
  const label = `History of ${fullName(focus.series)}. Arrow keys move between commits, plus and minus zoom, and 0 shows all.`;
  const frame = el("div.frame", { tabindex: 0, role: "application", "aria-label": label, onkeydown }, plot, hairline);
  const reset = el("button.button", { onclick: () => zoomTo(everything) }, "Reset");
  const zoomButton = (sign, name, factor) =>
    el("button.button.square", { onclick: () => zoomBy(factor), "aria-label": name }, sign);

  async function draw() {
    const padding = (span[1] - span[0]) / 100;
    const range = [span[0] - 0.5 - padding, span[1] + 0.5 + padding];
    const visible = ({ commit }) => commit.index >= span[0] && commit.index <= span[1];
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
    reset.disabled = span[0] === everything[0] && span[1] === everything[1];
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

  const nearest = (x) => maxBy(indexes, (index) => -Math.abs(index - x));

  function zoomTo(wanted) {
    span = wanted.map((x) => Math.max(everything[0], Math.min(everything[1], Math.round(x))));
    const [from, to] = span.map((index, end) => (index === everything[end] ? "" : site.commits[index].id));
    replaceParams({ from, to });
    return draw();
  }

  function zoomBy(factor) {
    const width = Math.max(2, (span[1] - span[0]) * factor);
    const left = Math.max(everything[0], Math.min(cursor - width / 2, everything[1] - width));
    zoomTo([left, left + width]);
  }

  function select(index) {
    replaceParams({ at: site.commits[index].id });
    showReadout(index);
    const beyond = index - Math.max(span[0], Math.min(span[1], index));
    if (beyond) zoomTo(span.map((end) => end + beyond));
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
    hairline.hidden = !area || index < span[0] || index > span[1];
    if (hairline.hidden) return;
    const [left, right] = plot.layout.xaxis.range;
    const x = area.x + (area.width * (index - left)) / (right - left);
    Object.assign(hairline.style, { left: `${x}px`, top: `${area.y}px`, height: `${area.height}px` });
  }

  showReadout(cursor);
  return {
    node: el("div", readout, frame),
    zoom: [zoomButton("+", "Zoom in", 0.5), zoomButton("−", "Zoom out", 2), reset],
    draw,
  };
}

/** It stays when the pointer leaves the chart, so that its links can be followed. */
function commitReadout(commit, { lines, focus, metric, unit }) {
  function valueText(series, point) {
    if (!point) return "not measured";
    return point.status === "ok" ? quantity(metricValue(metric, series, point.value), unit) : point.status;
  }
  function reading({ series, points, label }, nth) {
    const point = points.findLast((one) => one.commit === commit);
    const hasInterval = lines.length === 1 && Number.isFinite(point?.high);
    const margin = hasInterval && share((point.high - point.low) / 2 / Math.abs(point.value));
    const value = [el("b", valueText(series, point)), margin && el("span.muted", `±${margin}`)];
    return el("span.reading", { title: label }, lineKey(nth), el("span.clip.muted", label), value);
  }
  const previous = measured(focus.points).findLast((point) => point.commit.index < commit.index)?.commit;
  const href = previous && linkTo("compare", { base: previous.id, head: commit.id });
  const compare = previous && el("a.link.end.wide", { href }, "Compare with previous");
  const subject = el("b.clip", { title: commit.subject }, commit.subject);
  const warnings = setupChanges(focus)
    .filter(({ commitIndex }) => commitIndex === commit.index)
    .map(({ text }) => el("span.clip.toned.warn", { title: text }, capitalise(text)));
  return [
    el("div.commit", commitLink(commit), subject, el("span.muted", day(commit.date)), compare),
    el("div.readings", lines.map(reading), warnings),
  ];
}
