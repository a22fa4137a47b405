// An event is the series that moved together at one commit; a change is one series' part in it.

import { fieldColumns, SERIES_COLUMNS } from "./csv.js";
import { el } from "./dom.js";
import { capitalise, counted, day, integer, percent, quantity } from "./format.js";
import { isOpen, site } from "./model.js";
import { linkTo } from "./route.js";
import { placeNote, seriesLink, sparkline } from "./series.js";
import { sourceBadge, stateBadge } from "./status.js";
import { codeBlock, commitLink, delta, TONES } from "./widgets.js";

export const eventAddress = (event) => linkTo("changes", { commit: event.commit.id });

/** The measured commits that a change may lie in. */
export function commitRange(before, commit) {
  return el("span", commitLink(before), el("span.muted", " → "), commitLink(commit));
}

export const commitTitle = (commit) => commit.subject || `Commit ${commit.id}`;

export function eventSummary({ changes, kind, direction, source }) {
  const verb =
    source === "benchmark" ? "moved with an edit" : `${kind === "drift" ? "drifted" : "became"} ${direction}`;
  return `${counted(changes.length, "series", "series")} ${verb}`;
}

/** The commit's subject, if one commit is to blame and git gave its subject. */
const eventTitle = (event) => (event.kind === "step" && event.commit.subject) || eventSummary(event);

/** The values on either side of an edit to the benchmark are not comparable, so the jump is neither good nor bad. */
export const directionOf = ({ source, direction }) => (source === "benchmark" ? "" : direction);
export const toneOf = (change) => TONES[directionOf(change)] ?? "plain";

const FEW_RESULTS = 5;

export function evidenceOf({ kind, reason, points, commitIndex, series }) {
  const isNew = kind === "step" && points < FEW_RESULTS && series.changes.at(-1).commitIndex === commitIndex;
  return capitalise([reason, isNew && `on ${counted(points, "result")} so far`].filter(Boolean).join("; "));
}

function eventRow(event) {
  const [worst] = event.changes;
  const others = event.changes.length - 1;
  return el(
    "li.event",
    el(
      "div.size",
      delta(worst.ratio, directionOf(worst)),
      others > 0 && el("small", `largest of ${integer(others + 1)}`),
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
        placeNote(worst.series),
        others > 0 && el("a.link", { href: eventAddress(event) }, ` and ${integer(others)} more`),
      ),
      evidenceOf(worst) && el("p.muted.clamp", evidenceOf(worst)),
      worst.acceptedReason && el("p.muted.clamp", `Accepted: ${worst.acceptedReason}`),
    ),
    el("div.when", commitLink(event.commit), el("small", day(event.commit.date))),
    sparkline(worst.series, toneOf(worst)),
  );
}

export const eventList = (events) => el("ul", events.map(eventRow));

export const intervalText = ({ low, high }) => (Number.isFinite(high) ? `${percent(low)} to ${percent(high)}` : "");

export function levelsText({ series, old, new: now }) {
  return `${quantity(old, series.benchmark.unit)} → ${quantity(now, series.benchmark.unit)}`;
}

export const CHANGE_COLUMNS = {
  ...SERIES_COLUMNS,
  before: (change) => site.commits[change.before].commit,
  commit: (change) => site.commits[change.commitIndex].commit,
  subject: (change) => site.commits[change.commitIndex].subject,
  ...fieldColumns("kind", "old", "new", "ratio", "low", "high", "direction", "source", "reason", "state"),
};

export function codeChange(change, diffs, open) {
  const found = diffs.find(({ commitIndex }) => commitIndex === change.commitIndex);
  if (!found) return "";
  // The first two lines only name the sides.
  const lines = found.diff.split("\n").slice(2);
  const count = (sign, tone) =>
    el(`span.toned.${tone}`, ` ${sign}${lines.filter((line) => line.startsWith(sign)).length}`);
  const lineTone = (line) => ({ "+": "good", "-": "bad", "@": "plain" })[line[0]] ?? "";
  const summary = el("summary", "Generated code", count("+", "good"), count("-", "bad"));
  return el("details", { open }, summary, codeBlock(lines.join("\n"), lineTone));
}
