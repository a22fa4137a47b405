// What regressed, how each suite is trending, what is broken, and every series.

import { historyCommand, measureCommand } from "../commands.js";
import { el } from "../dom.js";
import { eventCommits, eventList } from "../events.js";
import { counted, day, integer, times } from "../format.js";
import { distinct, geometricMean, maxBy, sorted } from "../lists.js";
import {
  chosenEvents,
  chosenMachineEnvs,
  chosenSeries,
  contenders,
  controlNames,
  hasRegressed,
  isActive,
  isInDoubt,
  isMemory,
  isOpen,
  isRegression,
  isUnresolved,
  lastingFailure,
  site,
  speedOver,
} from "../model.js";
import { linkTo } from "../route.js";
import { breakable, placeNote, seriesLink, underName } from "../series.js";
import { statusBadge } from "../status.js";
import { dataTable } from "../table.js";
import { card, commitLink, countStat, stat } from "../widgets.js";
import { suitesCard } from "./overview_suites.js";
import { seriesCard, toTable } from "./overview_table.js";
import { verdictHeading } from "./overview_verdict.js";

export function overviewPage() {
  const series = chosenSeries();
  const events = chosenEvents();
  const inCode = events.filter(isRegression);
  const inDoubt = events.filter(isInDoubt);
  const elsewhere = events.filter((event) => isOpen(event) && !event.blamesCode);
  const settled = events.filter((event) => event.blamesCode && !isUnresolved(event) && !isInDoubt(event));
  const measuredCommits = distinct(chosenMachineEnvs().flatMap((machineEnv) => machineEnv.commits));
  const commits = sorted(measuredCommits, (commit) => commit.index);
  const hasOneCommit = commits.length === 1;
  return {
    title: "Overview",
    content: [
      verdictHeading(series, events, commits),
      el("div.stats", overviewStats(series, events, commits)),
      hasOneCommit && firstSteps(),
      eventsCard("Open regressions", inCode, "", 5),
      eventsCard("Unconfirmed", inDoubt, "unconfirmed", 5),
      eventsCard("Slower, but not from the code", elsewhere, "outside", 2),
      attentionCard(series),
      !inCode.length && eventsCard("Settled changes", settled, "all", 3),
      !hasOneCommit && suitesCard(series),
      seriesCard(series, hasOneCommit),
    ],
  };
}

/** The worst `count` events, and as many new ones that would otherwise be out of sight. */
function eventsCard(title, events, show, count) {
  const newOnes = events.slice(count).filter(({ isNew }) => isNew);
  const shown = [...events.slice(0, count), ...newOnes.slice(0, count)];
  const text = events.length > shown.length ? `See all ${integer(events.length)}` : "Details";
  return (
    events.length && card([title, el("a.link.end", { href: linkTo("changes", { show }) }, text)], eventList(shown))
  );
}

function overviewStats(series, events, commits) {
  const own = series.filter((one) => !one.isControl && !isMemory(one) && isActive(one));
  const [failing, stale] = ["failing", "stale"].map((health) => series.filter((one) => one.health === health).length);
  const slowed = series.filter(hasRegressed).length;
  const grown = series.filter((one) => hasRegressed(one) && isMemory(one)).length;
  const gains = events.filter(({ state, blamesCode }) => state === "improved" && blamesCode).length;
  const improved = linkTo("changes", { show: "improved" });
  return [
    countStat({
      label: "Series",
      count: own.length,
      note: `over ${counted(commits.length, "commit")}`,
      changes: toTable({}),
    }),
    commits.length > 1 && [
      countStat({
        label: "Regressed",
        count: slowed,
        note: grown ? `series; ${integer(grown)} in memory` : "series, still slower",
        changes: toTable({ show: "regressed" }),
        tone: "bad",
      }),
      countStat({ label: "Improvements", count: gains, note: "made by commits", href: improved }),
    ],
    countStat({
      label: "Failing",
      count: failing,
      note: `and ${integer(stale)} stale`,
      changes: toTable({ show: "attention" }),
      tone: "bad",
    }),
    controlNames(series).map((name) => speedStat(own, name)),
  ];
}

/** The mean speed over a control. As in `kernelwatch show`, only times count, and only the first contender's. */
function speedStat(own, name) {
  const isFirstContender = (one) => contenders(one).find((other) => !other.isControl) === one;
  const timed = own.filter((one) => one.benchmark.unit === "seconds" && isFirstContender(one));
  const speeds = timed.map((one) => speedOver(one, name)).filter((speed) => speed > 0 && Number.isFinite(speed));
  const changes = toTable({ sort: `-vs ${name.toLowerCase()}` });
  const note = `geometric mean of ${integer(speeds.length)}`;
  return speeds.length && stat({ label: `Speed over ${name}`, value: times(geometricMean(speeds)), note, changes });
}

function firstSteps() {
  const hint = "Measure some of its ancestors and build this site again, and trends and regressions appear here.";
  const text = el("div", el("h2", "One commit has nothing to be compared with"), el("p.muted", hint));
  const commands = el("div.stack", measureCommand("HEAD~10..HEAD"), historyCommand("dashboard"));
  return card("", el("div.body.steps", text, commands));
}

/** Failing and stale series by benchmark, stale machines, and files that could not be read. */
function attentionCard(series) {
  const dated = (commit, link = commitLink(commit)) => [link, " ", el("span.muted.wide", day(commit.date))];
  // A stale machine has one row for all its stale series.
  const affected = series.filter(
    ({ health, machineEnv }) => health === "failing" || (health === "stale" && machineEnv.health === "ok"),
  );
  const groups = Map.groupBy(affected, (one) => `${one.health} ${one.benchmark.name}`);
  const benchmarks = [...groups.values()].map((members) => {
    const earliest = maxBy(members, (one) => -one.since);
    const { health, benchmark, since } = earliest;
    const event = lastingFailure(earliest)?.event;
    const count = el("span.params", `${integer(members.length)} series`);
    const href = linkTo("benchmark", { name: benchmark.name, health });
    const name = el("a", { href }, breakable(benchmark.name), " ", count);
    return {
      health,
      what: members.length > 1 ? name : [seriesLink(members[0], { alone: true }), placeNote(members[0])],
      when: () => (event ? dated(event.commit, eventCommits(event)) : dated(site.commits[since])),
    };
  });
  const machines = chosenMachineEnvs()
    .filter(({ health }) => health === "stale")
    .map((machineEnv) => ({
      health: "stale",
      what: [el("b", machineEnv.machine), " ", el("span.params", `${machineEnv.env} has stopped reporting`)],
      when: () => dated(machineEnv.commits.at(-1)),
    }));
  const files = site.problems.map(([path, reason]) => ({
    health: "unread",
    what: [el("b", path), " ", el("span.params", reason)],
  }));
  const rows = [...sorted(benchmarks, (row) => row.health), ...machines, ...files];
  const columns = [
    { title: "State", kind: "wide", cell: (row) => statusBadge(row.health) },
    { title: "What", kind: "name", cell: (row) => [row.what, underName(statusBadge(row.health), row.when?.())] },
    { title: "Since", kind: "wide", cell: (row) => row.when?.() },
  ];
  return (
    rows.length &&
    card(
      "Needs attention",
      dataTable({ label: "Needs attention", columns, rows: () => rows, suffix: "-attention", first: 5 }),
    )
  );
}
