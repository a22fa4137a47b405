// How a series is named, linked and drawn small.
"use strict";

const fullName = ({ benchmark, reprs }) => benchmark.name + (reprs.length ? `(${reprs.join(", ")})` : "");
const axisName = (benchmark, axis) => benchmark.axes[axis] ?? `param${axis + 1}`;

/** Such as `size=100`. A series from an older grid may have other axes, whose names are not known. */
function parameters({ benchmark, reprs }) {
  const named = reprs.length === benchmark.axes.length;
  return reprs.map((repr, axis) => [named ? benchmark.axes[axis] : `param${axis + 1}`, unquoted(repr)]);
}

/** The parameters along the axes for which `wanted` holds. A contender's name speaks for itself. */
function parametersText(series, wanted = () => true) {
  const spelled = ([name, value], axis) => (axis === series.benchmark.contenderAxis ? value : `${name}=${value}`);
  return parameters(series)
    .map(spelled)
    .filter((_, axis) => wanted(axis))
    .join(", ");
}

const variesIn = (series) => (axis) => series.some(({ reprs }) => reprs[axis] !== series[0].reprs[axis]);

/** Only what tells a series from its benchmark's others. Those that have left the suite count only for each other. */
function shortParameters(series) {
  const { benchmark } = series;
  benchmark.listed ??= benchmark.series.filter(({ health }) => health !== "retired");
  return parametersText(series, variesIn(series.health === "retired" ? benchmark.series : benchmark.listed));
}

/** The address of a series, with its other contenders beside it unless it is to be `alone`. */
function seriesAddress(series, { alone, ...rest } = {}) {
  const { benchmark, testbed, reprs } = series;
  const fixed = reprs.map((repr, axis) => [`p${axis}`, alone || axis !== benchmark.contenderAxis ? repr : ""]);
  const on = site.testbeds.length > 1 ? testbed.id : "";
  const focus = benchmark.contenderAxis < 0 || alone ? "" : contenderOf(series);
  return linkTo("benchmark", { name: benchmark.name, on, ...Object.fromEntries(fixed), focus, ...rest });
}

/** Long names break after their dots. */
const breakable = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, el("wbr")]);

function seriesLink(series, options) {
  const text = shortParameters(series);
  return el(
    "a",
    { href: seriesAddress(series, options) },
    breakable(series.benchmark.name),
    text && [" ", el("span.params", text)],
  );
}

const nameColumn = (seriesOf, options) => ({
  title: "Benchmark",
  kind: "name",
  key: (row) => fullName(seriesOf(row)),
  cell: (row) => seriesLink(seriesOf(row), options?.(row)),
});

const testbedColumn = (seriesOf, rows) => ({
  title: "Machine",
  kind: "wide",
  when: rows.some((row) => seriesOf(row).testbed !== seriesOf(rows[0]).testbed),
  key: (row) => seriesOf(row).testbed.label,
  cell: (row) => el("span.clip.params", { title: seriesOf(row).testbed.id }, seriesOf(row).testbed.label),
});

/** Lines of heights from 0 to 1, which span the width. The last line ends in a dot. */
function miniature(tone, label, ...lines) {
  const paths = lines.map((heights) =>
    heights.flatMap((height, at) => {
      const x = heights.length > 1 ? (100 * at) / (heights.length - 1) : 100;
      return Number.isFinite(height) ? [`${x.toFixed(1)} ${(100 - 100 * height).toFixed(1)}`] : [];
    }),
  );
  if (!paths.at(-1).length) return "";
  return svg(
    `svg.spark.${tone}`,
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    paths.map((path, at) => svg(at < paths.length - 1 ? "path.faint" : "path", { d: `M${path.join("L")}` })),
    svg("path.dot", { d: `M${paths.at(-1).at(-1)}h0.01` }),
  );
}

function sparkline(series, tone = "") {
  const start = (series.number * site.sparks.length) / site.series.length;
  const heights = Array.from(site.sparks.subarray(start, start + series.sparkLength), (byte) => byte / 255);
  return miniature(tone, `History of ${fullName(series)}`, heights);
}
