// The zoomable history of a few series, with a readout of the commit under the pointer or the arrow keys.
"use strict";

const VALUE = { id: "", title: "Time", of: (_, value) => value };
const RATES = [
  {
    id: "bytes",
    title: "Bandwidth",
    unit: "B/s",
    of: ({ work }, seconds) => work?.bytes / seconds,
    ceiling: (work) => work.peakBytes,
  },
  {
    id: "flops",
    title: "Arithmetic",
    unit: "FLOP/s",
    of: ({ work }, seconds) => work?.flops / seconds,
    ceiling: (work) => work.peakFlops,
  },
];

/** Returns the `node` to place, the `zoom` buttons, and `draw`, to be called once the node is on the page. */
function historyChart({ lines, focus, levels, metric, logarithmic }) {
  const unit = metric.unit ?? focus.series.benchmark.unit;
  const places = sorted(distinct(lines.flatMap(({ points }) => points.map((point) => point.commit.place))), Number);
  const everything = [places[0], places.at(-1)];
  const ends = [findCommit(asked("from"))?.place ?? everything[0], findCommit(asked("to"))?.place ?? everything[1]];
  let span = sorted(ends, Number);
  let cursor = findCommit(asked("at"))?.place ?? focus.points.at(-1).commit.place;

  const readout = el("div.readout", { "aria-live": "polite" });
  const hairline = el("div.hairline");
  const plot = el("div.plot");
  const label = `History of ${fullName(focus.series)}. Arrow keys move between commits, plus and minus zoom, and 0 shows all.`;
  const frame = el(
    "div.frame",
    { tabindex: 0, role: "application", "aria-label": label, onkeydown: press },
    plot,
    hairline,
  );
  const reset = el("button.button", { onclick: () => zoomTo(everything) }, "Reset");
  const zoomButton = (sign, name, factor) =>
    el("button.button.square", { onclick: () => zoomBy(factor), "aria-label": name }, sign);

  async function draw() {
    const range = [span[0] - 0.5 - (span[1] - span[0]) / 100, span[1] + 0.5 + (span[1] - span[0]) / 100];
    const visible = ({ commit }) => commit.place >= span[0] && commit.place <= span[1];
    const ceiling = metric.ceiling?.(focus.series.work);
    const values = lines.flatMap(({ series, points }) =>
      measured(points)
        .filter(visible)
        .map(({ value }) => metric.of(series, value)),
    );
    const [factor, unitName] = scaleOf(extent(values.map(Math.abs))[1], unit);
    const view = {
      focus,
      levels,
      metric,
      factor,
      visible,
      range,
      width: plot.clientWidth - 80,
      tint: `line${lines.indexOf(focus)}`,
    };
    const marks = historyMarks(view);
    if (ceiling) markCeiling(marks, ceiling / factor, `roofline ${quantity(ceiling, unit)}`);
    reset.disabled = String(span) === String(everything);
    const first = !plot.on;
    const drawn = await drawChart(
      plot,
      [bandTrace(view), ...lines.flatMap((line, nth) => lineTraces(line, nth, view))],
      {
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
          range: valueRange(
            [...values, ceiling].map((value) => value / factor),
            logarithmic,
          ),
          fixedrange: true,
          ticksuffix: unitName && ` ${plain(unitName)}`,
          exponentformat: "none",
          minorloglabels: "complete",
          nticks: 7,
        }),
        yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      },
    );
    if (!drawn) return;
    if (first) listen();
    inspect(cursor);
  }

  function markCeiling({ shapes, annotations }, height, text) {
    shapes.push({
      type: "line",
      xref: "paper",
      x0: 0,
      x1: 1,
      y0: height,
      y1: height,
      line: { color: colour("ink"), width: 1, dash: "dash" },
    });
    const y = logarithmic ? Math.log10(height) : height;
    annotations.push({
      xref: "paper",
      x: 0,
      xanchor: "left",
      y,
      yanchor: "bottom",
      text: plain(text),
      showarrow: false,
      font: { color: colour("ink") },
    });
  }

  function listen() {
    plot.on("plotly_hover", ({ xvals }) => inspect(nearest(xvals[0])));
    plot.on("plotly_click", ({ points }) => pin(nearest(points[0].x)));
    plot.on("plotly_doubleclick", () => zoomTo(everything));
    plot.on("plotly_relayout", (moved) => {
      const [left, right] = [moved["xaxis.range[0]"], moved["xaxis.range[1]"]];
      if (left !== undefined && right !== undefined) zoomTo([left, right]);
    });
    plot.on("plotly_afterplot", () => inspect(cursor));
  }

  const nearest = (x) => most(places, (place) => -Math.abs(place - x));

  function zoomTo(wanted) {
    span = wanted.map((x) => Math.max(everything[0], Math.min(everything[1], Math.round(x))));
    const [from, to] = span.map((place, end) => (place === everything[end] ? "" : site.commits[place].id));
    remember({ from, to });
    return draw();
  }

  function zoomBy(factor) {
    const width = Math.max(2, (span[1] - span[0]) * factor);
    const left = Math.max(everything[0], Math.min(cursor - width / 2, everything[1] - width));
    zoomTo([left, left + width]);
  }

  function pin(place) {
    remember({ at: site.commits[place].id });
    inspect(place);
    const beyond = place - Math.max(span[0], Math.min(span[1], place));
    if (beyond) zoomTo(span.map((end) => end + beyond));
  }

  function press(event) {
    const action = {
      ArrowLeft: () => pin(places.findLast((place) => place < cursor) ?? places[0]),
      ArrowRight: () => pin(places.find((place) => place > cursor) ?? places.at(-1)),
      Home: () => pin(places[0]),
      End: () => pin(places.at(-1)),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      0: () => zoomTo(everything),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function inspect(place) {
    if (place !== cursor || !readout.firstChild)
      fill(readout, commitReadout(site.commits[place], { lines, focus, metric, unit }));
    cursor = place;
    // The transparent rectangle that takes the pointer is the plot's own area.
    const area = plot.querySelector(".nsewdrag")?.getBBox();
    hairline.hidden = !area || place < span[0] || place > span[1];
    if (hairline.hidden) return;
    const [left, right] = plot.layout.xaxis.range;
    const x = area.x + (area.width * (place - left)) / (right - left);
    Object.assign(hairline.style, { left: `${x}px`, top: `${area.y}px`, height: `${area.height}px` });
  }

  inspect(cursor);
  return {
    node: el("div", readout, frame),
    zoom: [zoomButton("+", "Zoom in", 0.5), zoomButton("−", "Zoom out", 2), reset],
    draw,
  };
}

/** It stays when the pointer leaves the chart, so that its links can be followed. */
function commitReadout(commit, { lines, focus, metric, unit }) {
  const reading = (line, nth) => {
    const point = line.points.findLast((one) => one.commit === commit);
    const text = !point
      ? "not measured"
      : point.status === "ok"
        ? quantity(metric.of(line.series, point.value), unit)
        : point.status;
    const spread =
      lines.length === 1 && Number.isFinite(point?.high) && share((point.high - point.low) / 2 / Math.abs(point.value));
    return el(
      "span.reading",
      { title: line.label },
      lineKey(nth),
      el("span.clip.muted", line.label),
      el("b", text),
      spread && el("span.muted", `±${spread}`),
    );
  };
  const previous = measured(focus.points).findLast((point) => point.commit.place < commit.place)?.commit;
  const here = disturbances(focus).filter(({ place }) => place === commit.place);
  return [
    el(
      "div.commit",
      commitLink(commit),
      el("b.clip", { title: commit.subject }, commit.subject),
      el("span.muted", day(commit.date)),
      previous &&
        el(
          "a.link.end.wide",
          { href: linkTo("compare", { base: previous.id, head: commit.id }) },
          "Compare with previous",
        ),
    ),
    el(
      "div.readings",
      lines.map(reading),
      here.map(({ text }) => el("span.clip.toned.warn", { title: text }, capital(text))),
    ),
  ];
}
