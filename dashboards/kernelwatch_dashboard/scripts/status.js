// How a series is doing: its health and its most notable change.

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

function statusBadge(status) {
  const style = BADGES[status];
  return style && badge(style.tone, capitalise(status), style.symbol);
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
  if (series.health !== "ok") return statusBadge(series.health);
  const change = notableChange(series);
  return change && (isOpen(change) && change.source !== "code" ? sourceBadge(change) : stateBadge(change));
}
