// An event is the series that moved together at one commit; a change is one series' part in it.
"use strict";

const eventAddress = (event) => linkTo("changes", { commit: event.commit.id });

function stateBadge({ state }) {
  const look = {
    open: ["bad", "alert"],
    recovered: ["good", "check"],
    accepted: ["plain", "check"],
    retired: ["plain"],
  }[state];
  return look && badge(look[0], capital(state), look[1]);
}

function sourceBadge({ source }) {
  return badge(source === "code" ? "plain" : "warn", source === "benchmark" ? "Benchmark edited" : capital(source));
}

/** The measured commits that a change may lie in. */
function commitRange(before, commit) {
  return el("span", commitLink(before), el("span.muted", " → "), commitLink(commit));
}

const commitTitle = (commit) => commit.subject || `Commit ${commit.id}`;

function eventSummary({ changes, kind, direction, source }) {
  const verb =
    source === "benchmark" ? "moved with an edit" : `${kind === "drift" ? "drifted" : "became"} ${direction}`;
  return `${counted(changes.length, "series", "series")} ${verb}`;
}

/** No one commit is to blame for a drift, and without the repository a commit has no subject. */
const eventTitle = (event) => (event.kind === "step" && event.commit.subject) || eventSummary(event);

/** The values on either side of an edit to the benchmark are not comparable, so the jump is neither good nor bad. */
const directionOf = ({ source, direction }) => (source === "benchmark" ? "" : direction);
const toneOf = (change) => TONES[directionOf(change)] ?? "plain";

const FEW_RESULTS = 5;

function evidenceOf({ kind, reason, points, place, series }) {
  const isNew = kind === "step" && points < FEW_RESULTS && series.changes.at(-1).place === place;
  return capital([reason, isNew && `on ${counted(points, "result")} so far`].filter(Boolean).join("; "));
}

function eventRow(event) {
  const [worst] = event.changes;
  const others = event.changes.length - 1;
  return el(
    "li.event",
    el(
      "div.size",
      delta(worst.ratio, directionOf(worst)),
      others > 0 && el("small", `largest of ${whole(others + 1)}`),
    ),
    el(
      "div.story",
      el(
        "div.row",
        el("h3", el("a", { href: eventAddress(event) }, eventTitle(event))),
        event.source !== "code" && sourceBadge(event),
        !isOpen(event) && stateBadge(event),
      ),
      el(
        "p",
        seriesLink(worst.series, { alone: true }),
        others > 0 && el("a.link", { href: eventAddress(event) }, ` and ${whole(others)} more`),
      ),
      evidenceOf(worst) && el("p.muted.clamp", evidenceOf(worst)),
      worst.excuse && el("p.muted.clamp", `Accepted: ${worst.excuse}`),
    ),
    el("div.when", commitLink(event.commit), el("small", day(event.commit.date))),
    sparkline(worst.series, toneOf(worst)),
  );
}

function eventList(events) {
  const list = el("ul", events.slice(0, FIRST_ROWS).map(eventRow));
  function showMore() {
    const next = list.children.length;
    list.append(...events.slice(next, next + FIRST_ROWS).map(eventRow));
    list.children[next].querySelector("a").focus({ preventScroll: true });
    more.hidden = list.children.length === events.length;
  }
  const more = el("button.more", { onclick: showMore, hidden: events.length <= FIRST_ROWS }, "Show more");
  return el("div", list, more);
}

const intervalText = ({ low, high }) => (Number.isFinite(high) ? `${percent(low)} to ${percent(high)}` : "");

function levelsText({ series, old, new: now }) {
  return `${quantity(old, series.benchmark.unit)} → ${quantity(now, series.benchmark.unit)}`;
}

const CHANGE_COLUMNS = {
  ...seriesColumns((change) => change.series),
  before: (change) => site.commits[change.before].commit,
  commit: (change) => site.commits[change.place].commit,
  subject: (change) => site.commits[change.place].subject,
  ...Object.fromEntries(
    ["kind", "old", "new", "ratio", "low", "high", "direction", "source", "reason", "state"].map((name) => [
      name,
      (change) => change[name],
    ]),
  ),
};

/** How the generated code differs at a change, from its series' notes. */
function codeChange(change, diffs, open) {
  // The first two lines only name the sides.
  const lines = diffs
    .find(({ place }) => place === change.place)
    ?.diff.split("\n")
    .slice(2);
  if (!lines) return "";
  const count = (sign, tone) =>
    el(`span.toned.${tone}`, ` ${sign}${lines.filter((line) => line.startsWith(sign)).length}`);
  const tint = (line) => ({ "+": "good", "-": "bad", "@": "plain" })[line[0]] ?? "";
  const summary = el("summary", "Generated code", count("+", "good"), count("-", "bad"));
  return el("details", { open }, summary, listing(lines.join("\n"), tint));
}
