// An event is the series that moved together at one commit; a change is one series' part in it.

const eventAddress = (event) => linkTo("changes", { commit: event.commit.id });

const stateBadge = ({ state }) => statusBadge(state);

function sourceBadge({ source }) {
  return badge(source === "code" ? "plain" : "warn", source === "benchmark" ? "Benchmark edited" : capitalise(source));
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

/** The commit's subject, if one commit is to blame and git gave its subject. */
const eventTitle = (event) => (event.kind === "step" && event.commit.subject) || eventSummary(event);

/** The values on either side of an edit to the benchmark are not comparable, so the jump is neither good nor bad. */
const directionOf = ({ source, direction }) => (source === "benchmark" ? "" : direction);
const toneOf = (change) => TONES[directionOf(change)] ?? "plain";

const FEW_RESULTS = 5;

function evidenceOf({ kind, reason, points, commitIndex, series }) {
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
        others > 0 && el("a.link", { href: eventAddress(event) }, ` and ${integer(others)} more`),
      ),
      evidenceOf(worst) && el("p.muted.clamp", evidenceOf(worst)),
      worst.acceptedReason && el("p.muted.clamp", `Accepted: ${worst.acceptedReason}`),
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
  ...SERIES_COLUMNS,
  before: (change) => site.commits[change.before].commit,
  commit: (change) => site.commits[change.commitIndex].commit,
  subject: (change) => site.commits[change.commitIndex].subject,
  ...fieldColumns("kind", "old", "new", "ratio", "low", "high", "direction", "source", "reason", "state"),
};

function codeChange(change, diffs, open) {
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
