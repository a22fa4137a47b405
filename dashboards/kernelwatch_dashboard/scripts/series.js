// How a series is named, linked and drawn small.

/** A row of a table is a series, or something about one. */
const seriesOf = (row) => row.series ?? row;
const fullName = ({ benchmark, reprs }) => benchmark.name + (reprs.length ? `(${reprs.join(", ")})` : "");
const axisName = (benchmark, axis) => benchmark.axes[axis] ?? `param${axis + 1}`;

/** Pairs of name and value. A series from an older grid may have other axes, whose names are not known. */
function parameters({ benchmark, reprs }) {
  const named = reprs.length === benchmark.axes.length;
  return reprs.map((repr, axis) => [named ? benchmark.axes[axis] : `param${axis + 1}`, unquoted(repr)]);
}

/** The parameters along the axes for which `wanted` holds. The contender is shown without its parameter's name. */
function parametersText(series, wanted = () => true) {
  const spelled = ([name, value], axis) => (axis === series.benchmark.contenderAxis ? value : `${name}=${value}`);
  return parameters(series)
    .map(spelled)
    .filter((_, axis) => wanted(axis))
    .join(", ");
}

const variesIn = (series) => (axis) => series.some(({ reprs }) => reprs[axis] !== series[0].reprs[axis]);

/** Only the parameters that vary within the benchmark. For a series still in the suite, retired ones do not count. */
function shortParameters(series) {
  const { benchmark } = series;
  benchmark.listed ??= benchmark.series.filter(({ health }) => health !== "retired");
  return parametersText(series, variesIn(series.health === "retired" ? benchmark.series : benchmark.listed));
}

/** The address of a series, with its other contenders beside it unless it is to be `alone`. */
function seriesAddress(series, { alone, ...rest } = {}) {
  const { benchmark, machineEnv, reprs } = series;
  const fixed = reprs.map((repr, axis) => [`p${axis}`, alone || axis !== benchmark.contenderAxis ? repr : ""]);
  const on = site.machineEnvs.length > 1 ? machineEnv.id : "";
  const focus = benchmark.contenderAxis < 0 || alone ? "" : contenderOf(series);
  return linkTo("benchmark", { name: benchmark.name, on, ...Object.fromEntries(fixed), focus, ...rest });
}

/** Long names break after their dots. */
const breakable = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, el("wbr")]);

function seriesLink(series, options) {
  const text = shortParameters(series);
  const href = seriesAddress(series, options);
  return el("a", { href }, breakable(series.benchmark.name), text && [" ", el("span.params", text)]);
}

const nameColumn = (options) => ({
  title: "Benchmark",
  kind: "name",
  key: (row) => fullName(seriesOf(row)),
  cell: (row) => seriesLink(seriesOf(row), options?.(row)),
});

const machineColumn = (rows) => ({
  title: "Machine",
  kind: "wide",
  when: rows.some((row) => seriesOf(row).machineEnv !== seriesOf(rows[0]).machineEnv),
  key: (row) => seriesOf(row).machineEnv.label,
  cell: (row) => el("span.clip.params", { title: seriesOf(row).machineEnv.id }, seriesOf(row).machineEnv.label),
});

/** A small SVG chart. Each line is a list of heights from 0 to 1, and the last one ends in a dot. */
function sparkChart(tone, label, ...lines) {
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
  return sparkChart(tone, `History of ${fullName(series)}`, heights);
}
