// How a series is named, linked and drawn small.

import { el, svg } from "./dom.js";
import { quantity, unquoted } from "./format.js";
import { chosenMachineEnvs, contenderOf, site } from "./model.js";
import { linkTo } from "./route.js";

/** A row of a table is a series, or something about one. */
export const seriesOf = (row) => row.series ?? row;
export const fullName = ({ benchmark, reprs }) => benchmark.name + (reprs.length ? `(${reprs.join(", ")})` : "");
export const axisName = (benchmark, axis) => benchmark.axes[axis] ?? `param${axis + 1}`;

/** Pairs of name and value. A series from an older grid may have other axes, whose names are not known. */
export function parameters({ benchmark, reprs }) {
  const named = reprs.length === benchmark.axes.length;
  return reprs.map((repr, axis) => [named ? benchmark.axes[axis] : `param${axis + 1}`, unquoted(repr)]);
}

/** The parameters along the axes for which `wanted` holds. The contender is shown without its parameter's name. */
export function parametersText(series, wanted = () => true) {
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

/** What tells a series from the others on show. */
export function lineLabel(series, all) {
  const where = all.some((other) => other.machineEnv !== series.machineEnv) && series.machineEnv.label;
  return [parametersText(series, variesIn(all)), where].filter(Boolean).join(", ") || contenderOf(series);
}

/** The parameters that pick a series, with its other contenders beside it unless it is to be `alone`. */
export function seriesParams(series, alone) {
  const { benchmark, machineEnv, reprs } = series;
  const fixed = reprs.map((repr, axis) => [`p${axis}`, alone || axis !== benchmark.contenderAxis ? repr : ""]);
  const on = site.machineEnvs.length > 1 ? machineEnv.id : "";
  const focus = benchmark.contenderAxis < 0 || alone ? "" : contenderOf(series);
  // Series of an older grid may have more parameters, and agree in all of this one's.
  const axes = benchmark.series.some((other) => other.reprs.length !== reprs.length) ? reprs.length : "";
  return { name: benchmark.name, on, ...Object.fromEntries(fixed), axes, focus };
}

export const seriesAddress = (series, { alone, ...rest } = {}) =>
  linkTo("benchmark", { ...seriesParams(series, alone), ...rest });

/** Long names break after their dots and underscores. */
export const breakable = (name) => name.split(/(?<=[._])/).flatMap((part) => [part, el("wbr")]);

export function seriesLink(series, options) {
  const text = shortParameters(series);
  const href = seriesAddress(series, options);
  return el("a", { href }, breakable(series.benchmark.name), text && [" ", el("span.params", text)]);
}

/** Where the series ran, if the page shows several places. */
export const placeNote = ({ machineEnv }) =>
  chosenMachineEnvs().length > 1 && el("span.params", ` on ${machineEnv.label}`);

/** A phone has no room for the columns of machine and state, so these go under the name. */
export const underName = (...parts) => parts.some(Boolean) && el("div.row.narrow", parts);

/** The columns of name and machine. `options(row)` are for the link, and `state(row)` is for a phone. */
export function nameColumns({ options, state, severalPlaces = chosenMachineEnvs().length > 1 }) {
  const placeOf = (row) => seriesOf(row).machineEnv;
  const place = (row) => el("span.params", { title: placeOf(row).id }, placeOf(row).label);
  const name = (row) => [
    seriesLink(seriesOf(row), options?.(row)),
    underName(severalPlaces && place(row), state?.(row)),
  ];
  return [
    { title: "Benchmark", kind: "name", key: (row) => fullName(seriesOf(row)), cell: name },
    { title: "Machine", kind: "place wide", when: severalPlaces, key: (row) => placeOf(row).label, cell: place },
  ];
}

/** A series that now fails has no latest value. */
export const latestText = ({ value, fails, benchmark }) =>
  fails ? el("span.muted", "failed") : quantity(value, benchmark.unit);

/** A small SVG chart. Each line is a list of heights from 0 to 1, and the last one ends in a dot. */
export function sparkChart(tone, label, ...lines) {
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

export function sparkline(series, tone = "") {
  const start = (series.number * site.sparks.length) / site.series.length;
  const heights = Array.from(site.sparks.subarray(start, start + series.sparkLength), (byte) => byte / 255);
  return sparkChart(tone, `History of ${fullName(series)}`, heights);
}
