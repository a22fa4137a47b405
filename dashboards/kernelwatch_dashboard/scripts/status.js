// How a series is doing: its health and its most notable change.
"use strict";

const HEALTH_BADGES = {
  failing: { tone: "bad", symbol: "cross" },
  stale: { tone: "warn", symbol: "clock" },
  unread: { tone: "warn", symbol: "alert" },
};

function healthBadge(health) {
  const { tone = "plain", symbol } = HEALTH_BADGES[health] ?? {};
  return health !== "ok" && badge(tone, capitalise(health), symbol);
}

/** A series' largest open regression; failing that, its latest change. */
function notableChange({ changes }) {
  return maxBy(changes.filter(isOpen), severity) ?? changes.findLast(({ source }) => source !== "benchmark");
}

function changeCell(change) {
  if (!change) return "";
  const settled = ["accepted", "recovered", "retired"].includes(change.state);
  return delta(change.ratio, settled ? "" : change.direction);
}

function statusCell(series) {
  if (series.health !== "ok") return healthBadge(series.health);
  const change = notableChange(series);
  return change && (isOpen(change) && change.source !== "code" ? sourceBadge(change) : stateBadge(change));
}
