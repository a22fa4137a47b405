// The overview's headline. It is green only if nothing is slower, failing, unconfirmed or unknown.

import { el, icon } from "../dom.js";
import { counted, day } from "../format.js";
import { distinct } from "../lists.js";
import { chosenMachineEnvs, isActive, isOpen, isRegression, isUntold, site } from "../model.js";
import { commitLink, heading, joined } from "../widgets.js";

/** What keeps the all-clear from being given, in words. */
function doubts(series, events, latest) {
  const count = (items, holds, one, many) => items.some(holds) && counted(items.filter(holds).length, one, many);
  const hasResults = series.some(({ lastCommit }) => lastCommit === latest.index);
  const wasLeftOut = ({ health, lastCommit, machineEnv }) =>
    (health === "ok" || health === "stale") && lastCommit < machineEnv.commits.at(-1).index;
  const stopped = ({ health }) => health === "stale";
  return [
    count(series, ({ health }) => health === "failing", "series fails", "series fail"),
    count(events, ({ state }) => state === "recovering", "recovery is unconfirmed", "recoveries are unconfirmed"),
    count(series, isUntold, "series has too few results to tell", "series have too few results to tell"),
    hasResults
      ? count(series, wasLeftOut, "series is missing from the latest run", "series are missing from the latest run")
      : "the newest commit has no results",
    count(chosenMachineEnvs(), stopped, "environment has stopped reporting", "environments have stopped reporting"),
    site.unfetched && `${counted(site.unfetched, "newer commit is", "newer commits are")} not in this clone`,
    count(site.problems, Boolean, "file could not be read", "files could not be read"),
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
  const elsewhere = events.filter(isOpen).length - open;
  const unconfirmed = events.filter((event) => event.state === "unconfirmed" && event.direction === "slower").length;
  const slowdowns = [
    open && counted(open, "open regression"),
    elsewhere && `${counted(elsewhere, "slowdown")} not from the code`,
    unconfirmed && counted(unconfirmed, "unconfirmed slowdown"),
  ].filter(Boolean);
  if (slowdowns.length) return verdict(open ? "bad" : "warn", "alert", slowdowns.join(", "));
  if (series.filter(isActive).every(isUntold)) return verdict("warn", "clock", "Too few results to tell");
  const reasons = new Intl.ListFormat("en-GB").format(doubts(series, events, latest));
  if (reasons) return verdict("warn", "alert", `No open regressions, but ${reasons}`);
  return verdict("good", "check", "No open regressions");
}
