// What the history chart draws. Along x stand the commits, by place. A `line` is `{series, points}`, and a `metric`
// turns a point's value into what is shown.
"use strict";

const MOST_MARKERS = 120;
const MOST_LABELS = 8;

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
      cliponaxis: true,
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
    return { place: commits[turn].place, label: changes.length > 1 ? "toolchain" : changes[0], text: changes.join(", ") };
  });
  const versioned = points.filter((point) => point.version);
  const edits = versioned.filter((point, at) => at && point.version !== versioned[at - 1].version);
  return [...upgrades.filter(({ text }) => text), ...edits.map(({ commit }) => ({ place: commit.place, label: "benchmark edited", text: "the benchmark was edited" }))];
}

/** Plotly's `shapes` and `annotations`: change points above, and what else changed below. */
function historyMarks({ focus, range: [left, right] }) {
  const inView = ({ place }) => place > left && place <= right;
  const rule = (place, color, dash) => ({
    type: "line", x0: place - 0.5, x1: place - 0.5, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color, width: 1, dash },
  });
  const label = (place, text, color, where) => ({
    x: place - 0.5, yref: "paper", text: plain(text), showarrow: false, font: { color, size: 11 }, ...where,
  });
  /** Those of the marks, in order of importance, whose labels have room. */
  const spaced = (marks) =>
    marks.reduce((kept, mark) => (kept.every((one) => Math.abs(one.place - mark.place) > (right - left) / labelsAcross()) ? [...kept, mark] : kept), []);
  const toneOf = (change) => colour(change.direction === "slower" ? "bad" : "good");
  const changes = sorted(focus.series.changes.filter(inView), severity, true);
  const others = disturbances(focus).filter(inView);
  const clipped = (text) => (text.length > 28 ? `${text.slice(0, 27)}…` : text);
  return {
    shapes: [
      ...changes.map((change) => rule(change.place, toneOf(change), "solid")),
      ...others.map(({ place }) => rule(place, colour("warn", others.length > MOST_LABELS ? 0.35 : 1), "dot")),
    ],
    annotations: [
      ...spaced(changes).map((change) => {
        const text = `${change.ratio > 1 ? "▲" : "▼"} ${percent(change.ratio)}`;
        return label(change.place, text, toneOf(change), { y: 1, yanchor: "bottom" });
      }),
      ...spaced(others).map(({ place, label: text }) =>
        label(place, clipped(text), colour("warn"), { y: 0.04, yanchor: "bottom", xanchor: "right", textangle: -90 }),
      ),
    ],
  };
}

const labelsAcross = () => Math.min(16, Math.floor(innerWidth / 80));

function commitTicks([left, right]) {
  const shown = site.commits.slice(Math.max(0, Math.ceil(left)), Math.floor(right) + 1);
  const every = Math.ceil(shown.length / Math.max(2, Math.floor(labelsAcross() / 1.6)));
  const ticked = shown.filter((_, at) => (shown.length - 1 - at) % every === 0);
  return { tickvals: ticked.map(({ place }) => place), ticktext: ticked.map(({ id, date }) => `${plain(id)}<br>${day(date)}`) };
}

/** With a margin, and never so tight that noise looks like news. */
function valueRange(values, logarithmic) {
  const [low, high] = extent(logarithmic ? values.map(Math.log10) : values);
  if (low > high) return [0, 1];
  const least = logarithmic ? 0.04 : Math.abs(high) * 0.1 || 1;
  const margin = Math.max((high - low) * 0.1, (least - (high - low)) / 2);
  return [low >= 0 && !logarithmic ? Math.max(low - margin, -margin / 4) : low - margin, high + margin];
}
