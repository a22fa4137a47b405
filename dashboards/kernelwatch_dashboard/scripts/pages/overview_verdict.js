// The overview's headline. It is green only if nothing is slower, failing, unconfirmed or unknown.

import { el, icon } from "../dom.js";
import { counted, day } from "../format.js";
import { distinct } from "../lists.js";
import { chosenMachineEnvs, isActive, isRegression, isUntold, site } from "../model.js";
import { commitLink, heading, joined } from "../widgets.js";

/** What keeps the all-clear from being given, in words. */
function doubts(series, events, latest) {
  const count = (items, holds, one, many) => items.some(holds) && counted(items.filter(holds).length, one, many);
  return [
    count(series, ({ health }) => health === "failing", "series fails", "series fail"),
    count(events, ({ state }) => state === "recovering", "recovery is unconfirmed", "recoveries are unconfirmed"),
    count(series, isUntold, "series has too few results to tell", "series have too few results to tell"),
    !series.some(({ lastCommit }) => lastCommit === latest.index) && "the newest commit has no results",
  ].filter(Boolean);
}

export function verdictHeading(series, events, commits) {
  const latest = commits.at(-1);
  const machines = distinct(chosenMachineEnvs().map(({ machine }) => machine));
  const where = machines.length > 1 ? counted(machines.length, "machine") : machines[0];
  const line = el(
    "span.clamp",
    joined([site.branch, where, ["up to ", commitLink(latest)], day(latest.date), latest.subject]),
  );
  if (commits.length === 1) return heading("The first results are in", line);
  const verdict = (tone, symbol, title) => el(`div.verdict.${tone}`, heading([icon(symbol), title], line));
  const open = events.filter(isRegression).length;
  const unconfirmed = events.filter((event) => event.state === "unconfirmed" && event.direction === "slower").length;
  const slowdowns = [
    open && counted(open, "open regression"),
    unconfirmed && counted(unconfirmed, "unconfirmed slowdown"),
  ];
  if (open || unconfirmed) return verdict(open ? "bad" : "warn", "alert", slowdowns.filter(Boolean).join(", "));
  if (series.filter(isActive).every(isUntold)) return verdict("warn", "clock", "Too few results to tell");
  const reasons = new Intl.ListFormat("en-GB").format(doubts(series, events, latest));
  if (reasons) return verdict("warn", "alert", `No open regressions, but ${reasons}`);
  return verdict("good", "check", "No open regressions");
}
