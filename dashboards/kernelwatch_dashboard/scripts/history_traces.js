// What the history chart draws. Along x stand the commits, by place. A `line` is `{series, points}`, and a `metric`
// turns a point's value into what is shown.
"use strict";

const MOST_MARKERS = 120;
const MOST_RULES = 8;
// In pixels.
const LETTER_WIDTH = 6.5;
const TICK_WIDTH = 110;

const measured = (points) => points.filter((point) => point.status === "ok");

function lineTraces(line, nth, { focus, metric, factor, visible }) {
  const points = measured(line.points);
  const failed = line.points.filter(({ status }) => status === "failed" || status === "invalid");
  const tint = colour(`line${nth}`);
  const sparse = points.filter(visible).length <= MOST_MARKERS;
  const size = sparse ? (line === focus ? 6 : 5) : points.map((_, at) => (at % Math.ceil(points.length / 16) ? 0 : 6));
  return [
    {
      x: points.map((point) => point.commit.place),
      y: points.map((point) => metric.of(line.series, point.value) / factor),
      mode: "lines+markers",
      line: { color: tint, width: line === focus ? 1.8 : 1.2 },
      marker: { symbol: MARKERS[nth][0], size, opacity: 1, line: { width: 0 } },
      hoverinfo: "none",
    },
    {
      x: failed.map((point) => point.commit.place),
      y: failed.map(() => 0.025),
      yaxis: "y2",
      mode: "markers",
      marker: { symbol: "x-thin", size: 7, line: { color: tint, width: 1.5 } },
      hoverinfo: "none",
    },
  ];
}

/** The noise about each level of the series in focus. */
function bandTrace({ focus, levels, metric, factor, tint }) {
  const outline = levels.map(({ first, last, low, high }) => {
    const [left, right] = [first - 0.4, last + 0.4];
    const [bottom, top] = [low, high].map((value) => metric.of(focus.series, value) / factor);
    return { x: [left, right, right, left, left, null], y: [bottom, bottom, top, top, bottom, null] };
  });
  const [x, y] = ["x", "y"].map((axis) => outline.flatMap((one) => one[axis]));
  return { x, y, mode: "none", fill: "toself", fillcolor: colour(tint, 0.12), hoverinfo: "skip" };
}

/** Where something other than the code changed under a series: `{place, label, text}`. */
function disturbances({ series, points }) {
  const { toolchains, commits } = series.testbed;
  const upgrades = toolchains.slice(1).map(({ turn, facts }, at) => {
    const changes = toolchainChanges(toolchains[at].facts, facts);
    return {
      place: commits[turn].place,
      label: changes.length > 1 ? "toolchain" : changes[0],
      text: changes.join(", "),
    };
  });
  const versioned = points.filter((point) => point.version);
  const edits = versioned.filter((point, at) => at && point.version !== versioned[at - 1].version);
  return [
    ...upgrades.filter(({ text }) => text),
    ...edits.map(({ commit }) => ({
      place: commit.place,
      label: "benchmark edited",
      text: "the benchmark was edited",
    })),
  ];
}

/** Plotly's `shapes` and `annotations`: a rule at each change point and disturbance, labelled where there is room. */
function historyMarks({ focus, metric, range: [left, right], width }) {
  const others = disturbances(focus);
  const changes = sorted(focus.series.changes.filter(directionOf), severity, true).map((change) => {
    const ratio = metric === VALUE ? change.ratio : 1 / change.ratio;
    const size = Number.isFinite(ratio) ? `${ratio > 1 ? "▲" : "▼"} ${percent(ratio)}` : change.direction;
    const remarks = [change.kind, change.source].filter((word) => word !== "step" && word !== "code");
    return { ...change, label: [size, ...remarks].join(" "), color: colour(toneOf(change)), dash: "solid" };
  });
  const faded = colour("warn", others.length > MOST_RULES ? 0.35 : 1);
  const marks = [
    ...changes,
    ...others.map(({ place, label }) => ({ place, label: clipped(label, 28), color: faded, dash: "dot" })),
  ].filter(({ place }) => place - 0.5 > left && place - 0.5 < right);
  const gap = (a, b) => (Math.abs(a.place - b.place) * width) / (right - left);
  const collide = (a, b) => gap(a, b) < ((a.label.length + b.label.length) / 2 + 1) * LETTER_WIDTH;
  const labelled = marks.reduce(
    (kept, mark) => (kept.some((other) => collide(mark, other)) ? kept : [...kept, mark]),
    [],
  );
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  return {
    shapes: marks.map(({ kind, before, place, color, dash }) =>
      kind === "drift"
        ? { ...upright, type: "rect", x0: before, x1: place, fillcolor: color, opacity: 0.07, line: { width: 0 } }
        : { ...upright, type: "line", x0: place - 0.5, x1: place - 0.5, line: { color, width: 1, dash } },
    ),
    annotations: labelled.map(({ place, label, color, dash }) => ({
      x: place - 0.5,
      y: 1,
      yref: "paper",
      xanchor: place > right - (right - left) / 12 ? "right" : "center",
      yanchor: "bottom",
      text: plain(label),
      showarrow: false,
      font: { color: dash === "dot" ? colour("warn") : color },
    })),
  };
}

function commitTicks({ range: [left, right], width }) {
  const shown = site.commits.slice(Math.max(0, Math.ceil(left)), Math.floor(right) + 1);
  const every = Math.ceil(shown.length / Math.max(2, Math.floor(width / TICK_WIDTH)));
  const ticked = shown.filter((_, at) => (shown.length - 1 - at) % every === Math.floor((every - 1) / 2));
  return {
    tickvals: ticked.map(({ place }) => place),
    ticktext: ticked.map(({ id, date }) => `${plain(id)}<br>${day(date)}`),
  };
}

/** With a margin, and never so tight that noise looks like news. */
function valueRange(values, logarithmic) {
  const [low, high] = extent(logarithmic ? values.map(Math.log10) : values);
  if (low > high) return [0, 1];
  const least = logarithmic ? 0.04 : Math.abs(high) * 0.1 || 1;
  const margin = Math.max((high - low) * 0.1, (least - (high - low)) / 2);
  return [low >= 0 && !logarithmic ? Math.max(low - margin, -margin / 4) : low - margin, high + margin];
}
