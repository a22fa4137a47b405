// One commit's events in full, with the commands that act on them.

import { loadChunk } from "../chunks.js";
import { command } from "../commands.js";
import { csvButton } from "../csv.js";
import { el } from "../dom.js";
import {
  CHANGE_COLUMNS,
  codeChange,
  commitRange,
  directionHelp,
  eventCommits,
  eventSummary,
  hasCulprit,
  intervalText,
  levelsText,
  needsDirection,
  remarksOn,
} from "../events.js";
import { capitalise, counted, day } from "../format.js";
import { distinct } from "../lists.js";
import { chosenEvents, site } from "../model.js";
import { linkTo, urlParam } from "../route.js";
import { nameColumns, sparkline } from "../series.js";
import { changeSize, newBadge, sourceBadge, stateBadge, toneOf } from "../status.js";
import { dataTable } from "../table.js";
import { loadBenchmarkData } from "../values.js";
import { card, commitLink, emptyState, errorPage, facts, heading, joined, underCrumb } from "../widgets.js";

export async function commitPage(commit) {
  if (!commit) return errorPage("There is no such commit", `No measured commit matches ${urlParam("commit")}.`);
  const events = chosenEvents().filter((event) => event.commit === commit);
  const before = events[0]?.before ?? site.commits[commit.index - 1];
  const compare =
    before &&
    el("a.button", { href: linkTo("compare", { base: before.id, head: commit.id }) }, `Compare with ${before.id}`);
  // A commit that only ends a range is not headlined as the cause.
  const range = !events.some(hasCulprit) && events[0];
  const name = range ? capitalise(range.headline) : commit.subject || `Commit ${commit.id}`;
  const title = heading(name, joined([range ? eventCommits(range) : commitLink(commit), day(commit.date)]), compare);
  const why = "Later results may have moved it to a neighbour, or shown it to be noise.";
  const cards = events.length
    ? await Promise.all(events.map(eventCard))
    : card("", emptyState("No change was found at this commit", why));
  return { title: name, content: [underCrumb(linkTo("changes"), "Changes", title), cards] };
}

async function eventCard(event, nth) {
  const [worst] = event.changes;
  const columns = [
    ...nameColumns({ options: () => ({ alone: true, at: event.commit.id }), state: stateBadge }),
    { title: "History", cell: ({ series }) => sparkline(series, toneOf(event)) },
    { title: "Levels", kind: "number wide", cell: levelsText },
    {
      title: "Change",
      kind: "number",
      key: (change) => change.ratio,
      cell: (change) => changeSize(change),
    },
    { title: "99% interval", kind: "number wide", cell: (change) => el("span.muted", intervalText(change)) },
    {
      title: "State",
      kind: "wide",
      when: event.changes.some(stateBadge),
      key: (change) => change.state,
      cell: stateBadge,
    },
  ];
  const table = dataTable({
    label: "Series that moved",
    columns,
    rows: () => event.changes,
    suffix: nth || "",
    first: 10,
  });
  const download = el("span.end", csvButton(`${site.project}-${event.commit.id}`, CHANGE_COLUMNS, table.ordered));
  const acceptedReasons = distinct(event.changes.map((change) => change.acceptedReason)).filter(Boolean);
  const [{ diffs }, { steps }] = await Promise.all([loadBenchmarkData(worst.series), loadChunk(site.nextSteps)]);
  const commands = (steps[event.number] ?? []).map(([label, words]) => [label, command(...words)]);
  const remarks = remarksOn(worst);
  const undirected = event.changes.find(needsDirection);
  return card(
    [eventSummary(event), newBadge(event), sourceBadge(event), stateBadge(event), download],
    el(
      "div.body",
      facts([
        ["Between", [commitRange(event.before, event.commit), suspects(event)]],
        ["Evidence", remarks.length ? remarks : "Nothing on record changed but the code"],
        ["Accepted", acceptedReasons.join("; ")],
      ]),
      codeChange(worst, diffs, true),
    ),
    table,
    undirected && directionHelp(undirected.series.benchmark),
    commands.length && el("div.body", facts(commands)),
  );
}

/** Noise can hide which of a few commits a step belongs to. */
function suspects({ kind, earliest, latest }) {
  if (kind === "drift" || earliest >= latest) return "";
  const range = commitRange(site.commits[earliest], site.commits[latest]);
  return [el("span.muted", `; any of ${counted(latest - earliest + 1, "measured commit")} may be the cause: `), range];
}
