// An event is the series that moved together at one commit; a change is one series' part in it.
"use strict";

const eventAddress = (event) => linkTo("changes", { commit: event.commit.id });

function stateBadge({ state }) {
  const look = { open: ["bad", "alert"], recovered: ["good", "check"], accepted: ["plain", "check"], retired: ["plain"] }[state];
  return look && badge(look[0], capital(state), look[1]);
}

function sourceBadge({ source }) {
  return badge(source === "code" ? "plain" : "warn", source === "benchmark" ? "Benchmark edited" : capital(source));
}

/** The measured commits that a change may lie in. */
function commitRange(before, commit) {
  return el("span", commitLink(before), el("span.muted", " → "), commitLink(commit));
}

function eventTitle({ commit }) {
  return commit.subject || `Commit ${commit.id}`;
}

function eventRow(event) {
  const [worst] = event.changes;
  const others = event.changes.length - 1;
  const tone = { slower: "bad", faster: "good" }[event.direction];
  return el("li.event",
    el("div.size", delta(worst.ratio, worst.direction), el("small", others ? `most of ${whole(others + 1)}` : worst.kind === "drift" ? "drift" : "")),
    el("div.story",
      el("div.row", el("h3", el("a", { href: eventAddress(event) }, eventTitle(event))), event.source !== "code" && sourceBadge(event), !isOpen(event) && stateBadge(event)),
      el("p", seriesLink(worst.series, { alone: true }), others > 0 && el("a.link", { href: eventAddress(event) }, ` and ${whole(others)} more`)),
      worst.reason && el("p.muted", capital(worst.reason)),
    ),
    el("div.when", commitLink(event.commit), el("small", day(event.commit.date))),
    sparkline(worst.series, tone),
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
    ["kind", "old", "new", "ratio", "low", "high", "direction", "source", "reason", "state"].map((name) => [name, (change) => change[name]]),
  ),
};

/** What the fingerprints say of a change, from a series' notes. */
function codeChange(change, diffs, open) {
  const found = diffs.find((one) => one.place === change.place);
  if (!found) return "";
  if (!found.diff) return el("p.muted", `Generated code: ${found.summary}.`);
  return el("details", { open }, el("summary", `Generated code: ${found.summary}`), diffListing(found.diff));
}
