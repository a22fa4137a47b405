// How a series is doing: its health and its most notable change.

import { capitalise } from "./format.js";
import { maxBy, sortedBy } from "./lists.js";
import { isOpen, largestFirst, severity } from "./model.js";
import { badge, delta } from "./widgets.js";

/** For a change's state or a series' health. The others, such as "improved" and "ok", get no badge. */
const BADGES = {
  open: { tone: "bad", symbol: "alert" },
  recovered: { tone: "good", symbol: "check" },
  accepted: { tone: "plain", symbol: "check" },
  retired: { tone: "plain" },
  skipped: { tone: "plain" },
  failing: { tone: "bad", symbol: "cross" },
  stale: { tone: "warn", symbol: "clock" },
  unread: { tone: "warn", symbol: "alert" },
};

export function statusBadge(status) {
  const style = BADGES[status];
  return style && badge(style.tone, capitalise(status), style.symbol);
}

export const stateBadge = ({ state }) => statusBadge(state);

export function sourceBadge({ source }) {
  return badge(source === "code" ? "plain" : "warn", source === "benchmark" ? "Benchmark edited" : capitalise(source));
}

/** A series' largest open regression; failing that, its latest change. */
export function notableChange({ changes }) {
  return maxBy(changes.filter(isOpen), severity) ?? changes.findLast(({ source }) => source !== "benchmark");
}

export function changeCell(change) {
  if (!change) return "";
  const settled = ["accepted", "recovered", "retired"].includes(change.state);
  return delta(change.ratio, settled ? "" : change.direction);
}

export function statusCell(series) {
  if (series.health !== "ok") return statusBadge(series.health);
  const change = notableChange(series);
  return change && (isOpen(change) && change.source !== "code" ? sourceBadge(change) : stateBadge(change));
}

/** Open slowdowns in the code come first, then other open ones, each the largest first. Failing series follow. */
export function worstFirst(series) {
  const withOpen = series.filter((one) => one.changes.some(isOpen));
  const others = series.filter((one) => !one.changes.some(isOpen));
  const inCodeFirst = (one) => notableChange(one).source !== "code";
  return [
    ...sortedBy(withOpen, inCodeFirst, (one) => largestFirst(notableChange(one))),
    ...sortedBy(others, (one) => one.health !== "failing"),
  ];
}
