// A swept benchmark's series as a grid. An `axis` is a parameter: `{index, name, reprs, numbers}`.

import { unquoted } from "./format.js";
import { distinct, sorted, sortedBy } from "./lists.js";
import { parameters } from "./series.js";

const NUMBER = /^-?\d+(\.\d+)?(e[-+]?\d+)?$/;

export const valueLabel = (repr) => unquoted(repr).replace(/^torch\.(?=\w+$)/, "");

/** The series that ran beside this one, and the axes along which they differ, the best for a chart's x first. */
export function sweepOf(series) {
  const { benchmark, machineEnv, reprs } = series;
  const isBeside = (other) => other.machineEnv === machineEnv && other.reprs.length === reprs.length;
  // Values that have left the suite would make axes along which nothing is measured any more.
  const isInUse = (other) => other.health !== "skipped" && (other.listed || !series.listed);
  const members = benchmark.series.filter((other) => isBeside(other) && isInUse(other));
  const axes = parameters(series).map(([name], index) => {
    const values = distinct(members.map((one) => one.reprs[index]));
    const numbers = values.every((repr) => NUMBER.test(repr)) && distinct(values.map(Number)).length === values.length;
    const isContender = index === benchmark.contenderAxis;
    const isOwn = !isContender && name !== "pass";
    return { index, name, reprs: numbers ? sorted(values, Number) : values, numbers, isContender, isOwn };
  });
  const varying = axes.filter((axis) => axis.reprs.length > 1);
  const ranked = sortedBy(
    varying,
    (axis) => !axis.isOwn,
    (axis) => !axis.numbers,
    (axis) => -axis.reprs.length,
  );
  return ranked[0]?.isOwn ? { members, axes: withoutFollowers(ranked, members) } : undefined;
}

/** In a sweep such as M=N=K, holding N and K would leave one point. So axes that move in step count as the first. */
function withoutFollowers(axes, members) {
  const inStep = (one, other) => {
    const pairs = distinct(members.map(({ reprs }) => JSON.stringify([reprs[one.index], reprs[other.index]])));
    return one.isOwn && other.isOwn && pairs.length === one.reprs.length && pairs.length === other.reprs.length;
  };
  const isEqual = (one, other) => members.every(({ reprs }) => reprs[one.index] === reprs[other.index]);
  const leaders = axes.filter((axis, at) => !axes.slice(0, at).some((earlier) => inStep(earlier, axis)));
  return leaders.map((axis) => {
    const names = axes.filter((other) => isEqual(axis, other)).map(({ name }) => name);
    return { ...axis, name: names.join("=") };
  });
}

/** Such as `dtype=bfloat16, eager`. */
export function placeText(axes, reprs) {
  const spelled = ({ index, name, isContender }) => (isContender ? "" : `${name}=`) + valueLabel(reprs[index]);
  return sorted(axes, ({ index }) => index)
    .map(spelled)
    .join(", ");
}
