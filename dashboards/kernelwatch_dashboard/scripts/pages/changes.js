// Every event, and one commit's events in full.

import { benchOption, command } from "../commands.js";
import { csvButton } from "../csv.js";
import { el } from "../dom.js";
import {
  CHANGE_COLUMNS,
  codeChange,
  commitRange,
  commitTitle,
  directionOf,
  eventList,
  eventSummary,
  evidenceOf,
  intervalText,
  levelsText,
  toneOf,
} from "../events.js";
import { filterBar, filtered, nothingMatches } from "../filters.js";
import { counted, day } from "../format.js";
import { distinct, sorted } from "../lists.js";
import { chosenEvents, chosenSeries, findCommit, isOpen, site } from "../model.js";
import { linkTo, live, urlParam } from "../route.js";
import { nameColumns, sparkline } from "../series.js";
import { sourceBadge, stateBadge } from "../status.js";
import { dataTable, moreButton, rowLimit } from "../table.js";
import { loadBenchmarkData } from "../values.js";
import {
  card,
  chosenView,
  commitLink,
  delta,
  emptyState,
  errorPage,
  facts,
  heading,
  joined,
  underCrumb,
  viewTabs,
} from "../widgets.js";

/** `none` is the text for an empty view. */
const EVENT_VIEWS = [
  {
    id: "",
    label: "Open",
    holds: (event) => isOpen(event) && event.source === "code",
    none: "No slowdown in the code is waiting for a fix.",
  },
  {
    id: "outside",
    label: "Not the code",
    holds: (event) => event.source !== "code",
    none: "No machine, driver, toolchain or edit of a benchmark has moved a result.",
  },
  {
    id: "recovered",
    label: "Recovered",
    holds: (event) => event.state === "recovered",
    none: "A regression is listed here once a later commit undoes it.",
  },
  {
    id: "accepted",
    label: "Accepted",
    holds: (event) => event.state === "accepted",
    none: "A slowdown that is known and wanted can be recorded with kernelwatch accept.",
  },
  {
    id: "improved",
    label: "Improved",
    holds: (event) => event.state === "improved" && event.source === "code",
    none: "No commit has made a series faster yet.",
  },
  {
    id: "all",
    label: "All",
    holds: () => true,
    none: "No series has moved by more than its noise. A change shows once it has a few results on each side.",
  },
];

export function changesPage() {
  if (urlParam("commit")) return commitPage(findCommit(urlParam("commit")));
  const events = chosenEvents();
  const view = chosenView(EVENT_VIEWS);
  const inView = sorted(events.filter(view.holds), (event) => event.commitIndex, true);
  const matching = () =>
    inView.map((event) => ({ ...event, changes: filtered(event.changes) })).filter((event) => event.changes.length);
  const list = live(el("div"), () => {
    const [shown, limit] = [matching(), rowLimit("rows")];
    if (!shown.length) return inView.length ? nothingMatches() : emptyState("Nothing here", view.none);
    return [
      eventList(shown.slice(0, limit)),
      moreButton("rows", limit, shown.length, () => list.querySelectorAll("li")),
    ];
  });
  const views = viewTabs("Which changes", EVENT_VIEWS, events);
  const changes = () => matching().flatMap((event) => event.changes);
  const download = csvButton(`${site.project}-changes`, CHANGE_COLUMNS, changes);
  return {
    title: "Changes",
    content: [
      heading("Changes", "Series that moved together at one commit count as one change. The newest is first."),
      card("", el("div.bar", views), inView.length && filterBar(chosenSeries(), download), list),
    ],
  };
}

async function commitPage(commit) {
  if (!commit) return errorPage("There is no such commit", `No measured commit matches ${urlParam("commit")}.`);
  const events = chosenEvents().filter((event) => event.commit === commit);
  const before = events[0]?.before ?? site.commits[commit.index - 1];
  const compare =
    before &&
    el("a.button", { href: linkTo("compare", { base: before.id, head: commit.id }) }, `Compare with ${before.id}`);
  const title = heading(commitTitle(commit), joined([commitLink(commit), day(commit.date)]), compare);
  const why = "Later results may have moved it to a neighbour, or shown it to be noise.";
  const cards = events.length
    ? await Promise.all(events.map(eventCard))
    : card("", emptyState("No change was found at this commit", why));
  return { title: commitTitle(commit), content: [underCrumb(linkTo("changes"), "Changes", title), cards] };
}

async function eventCard(event, nth) {
  const [worst] = event.changes;
  const columns = [
    ...nameColumns(event.changes, { options: () => ({ alone: true, at: event.commit.id }), state: stateBadge }),
    { title: "History", cell: ({ series }) => sparkline(series, toneOf(event)) },
    { title: "Levels", kind: "number wide", cell: levelsText },
    {
      title: "Change",
      kind: "number",
      key: (change) => change.ratio,
      cell: (change) => delta(change.ratio, directionOf(change)),
    },
    { title: "99% interval", kind: "number wide", cell: (change) => el("span.muted", intervalText(change)) },
    {
      title: "State",
      kind: "wide",
      when: event.direction === "slower",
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
  const { diffs } = await loadBenchmarkData(worst.series);
  return card(
    [eventSummary(event), sourceBadge(event), stateBadge(event), download],
    el(
      "div.body",
      facts([
        ["Between", [commitRange(event.before, event.commit), suspects(event)]],
        ["Evidence", evidenceOf(worst) || "Nothing on record changed but the code"],
        ["Accepted", acceptedReasons.join("; ")],
      ]),
      codeChange(worst, diffs, true),
    ),
    table,
    isOpen(event) && event.source === "code" && nextSteps(event, worst.series),
  );
}

/** Noise can hide which of a few commits a step belongs to. */
function suspects({ kind, earliest, latest }) {
  if (kind === "drift" || earliest >= latest) return "";
  const range = commitRange(site.commits[earliest], site.commits[latest]);
  return [el("span.muted", `; any of ${counted(latest - earliest + 1, "measured commit")} may be the cause: `), range];
}

function nextSteps({ commit, earliest, latest }, series) {
  const range = [site.commits[Math.max(0, earliest - 1)].id, site.commits[latest].id];
  const bench = benchOption(series);
  return el(
    "div.body",
    facts([
      ["Confirm", command("kernelwatch", "gate", ...range, ...bench)],
      ["Narrow down", command("kernelwatch", "bisect", ...range, ...bench)],
      ["Accept", command("kernelwatch", "accept", commit.id, "--reason", "Why it is worth it")],
    ]),
  );
}
