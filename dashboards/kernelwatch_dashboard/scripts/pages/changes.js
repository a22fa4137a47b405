// Every event.

import { csvButton } from "../csv.js";
import { el } from "../dom.js";
import { CHANGE_COLUMNS, eventList } from "../events.js";
import { filterBar, filtered, nothingMatches } from "../filters.js";
import { counted } from "../format.js";
import {
  chosenEvents,
  chosenSeries,
  findCommit,
  isActive,
  isInDoubt,
  isUnresolved,
  isUntold,
  narrowedEvents,
  site,
} from "../model.js";
import { live, urlParam } from "../route.js";
import { moreButton, rowLimit } from "../table.js";
import { card, chosenView, emptyState, heading, viewTabs } from "../widgets.js";
import { commitPage } from "./commit.js";

/** `none` is the text for an empty view. */
const EVENT_VIEWS = [
  {
    id: "",
    label: "Unresolved",
    holds: (event) => isUnresolved(event) || isInDoubt(event),
    none: "No slowdown or failure is waiting for a fix.",
  },
  { id: "new", label: "New", holds: (event) => event.isNew, none: "The latest results have brought no change." },
  {
    id: "unconfirmed",
    label: "Unconfirmed",
    holds: isInDoubt,
    none: "No series' last results lie far outside the noise before them.",
  },
  {
    id: "outside",
    label: "Not the code",
    holds: (event) => !event.blamesCode,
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
    holds: (event) => event.state === "improved" && event.blamesCode,
    none: "No commit has made a series faster yet.",
  },
  {
    id: "all",
    label: "All",
    holds: () => true,
    none: "No series has moved by more than its noise.",
  },
];

function nothingInView(view) {
  const active = chosenSeries().filter(isActive);
  const untold = active.filter(isUntold).length;
  if (untold === active.length)
    return emptyState("Too few results to tell", "Measure more commits, and build this site again.");
  const doubt = untold && ` But ${counted(untold, "series has", "series have")} too few results to tell.`;
  return emptyState("Nothing here", [view.none, doubt]);
}

export function changesPage() {
  if (urlParam("commit")) return commitPage(findCommit(urlParam("commit")));
  const events = chosenEvents();
  const view = chosenView(EVENT_VIEWS);
  const inView = events.filter(view.holds);
  const matching = () => narrowedEvents(inView, filtered);
  const list = live(el("div"), () => {
    const [shown, limit] = [matching(), rowLimit("rows")];
    if (!shown.length) return inView.length ? nothingMatches() : nothingInView(view);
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
      heading("Changes", "Series that moved together at one commit count as one change. The worst is first."),
      card("", el("div.bar", views), inView.length && filterBar(chosenSeries(), download), list),
      site.muted &&
        el("p.muted", `The regression settings in asv.conf.json leave out ${counted(site.muted, "slowdown")}.`),
    ],
  };
}
