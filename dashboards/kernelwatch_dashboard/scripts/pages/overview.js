// What regressed, how each suite is trending, what is broken, and every series.

import { command, historyCommand } from "../commands.js";
import { el, icon } from "../dom.js";
import { eventList } from "../events.js";
import { NO_FILTERS } from "../filters.js";
import { counted, day, integer, times } from "../format.js";
import { distinct, extent, geometricMean, maxBy, sorted, sortedBy } from "../lists.js";
import {
  chosenEvents,
  chosenMachineEnvs,
  chosenSeries,
  contenders,
  controlNames,
  hasRegressed,
  isActive,
  isFailingOrStale,
  isOpen,
  site,
  speedOver,
} from "../model.js";
import { linkTo, urlParam, viewLink } from "../route.js";
import { breakable, placeNote, seriesLink, sparkChart } from "../series.js";
import { statusBadge } from "../status.js";
import { dataTable } from "../table.js";
import { card, commitLink, countStat, delta, heading, joined, stat, TONES } from "../widgets.js";
import { seriesCard } from "./overview_table.js";

const FIRST_SUITES = 12;

/** For a link to the table of series. It keeps the order, and replaces the filters. */
const toTable = (changes) => ({ ...NO_FILTERS, ...changes, go: "benchmarks" });

export function overviewPage() {
  const series = chosenSeries();
  const events = chosenEvents();
  const inCode = events.filter((event) => isOpen(event) && event.source === "code");
  const elsewhere = events.filter((event) => isOpen(event) && event.source !== "code");
  const settled = events.filter((event) => !isOpen(event) && event.source === "code");
  const recent = sorted(settled, (event) => event.commitIndex, true).slice(0, 3);
  const measuredCommits = distinct(chosenMachineEnvs().flatMap((machineEnv) => machineEnv.commits));
  const commits = sorted(measuredCommits, (commit) => commit.index);
  const seeAll = (show, count) =>
    el("a.link.end", { href: linkTo("changes", { show }) }, count > 3 ? `See all ${integer(count)}` : "Details");
  const hasOneCommit = commits.length === 1;
  return {
    title: "Overview",
    content: [
      verdictHeading(inCode, series, commits),
      el("div.stats", overviewStats(series, events, commits)),
      hasOneCommit && firstSteps(),
      inCode.length && card(["Open regressions", seeAll("", inCode.length)], eventList(inCode.slice(0, 5))),
      elsewhere.length &&
        card(["Slower, but not from the code", seeAll("outside", elsewhere.length)], eventList(elsewhere.slice(0, 2))),
      !inCode.length && recent.length && card(["Recent changes", seeAll("all", events.length)], eventList(recent)),
      !hasOneCommit && suitesCard(series),
      attentionCard(series),
      seriesCard(series, hasOneCommit),
    ],
  };
}

function verdictHeading(regressions, series, commits) {
  const latest = commits.at(-1);
  const machines = distinct(chosenMachineEnvs().map(({ machine }) => machine));
  const where = machines.length > 1 ? counted(machines.length, "machine") : machines[0];
  const line = el("span.clamp", joined([where, ["up to ", commitLink(latest)], day(latest.date), latest.subject]));
  if (commits.length === 1) return heading("The first results are in", line);
  const verdict = (tone, symbol, title) => el(`div.${tone}`, heading([icon(symbol), title], line));
  if (regressions.length) return verdict("bad", "alert", counted(regressions.length, "open regression"));
  // A series that fails could be hiding a regression.
  const failing = series.filter((one) => !one.isControl && one.health === "failing").length;
  if (!failing) return verdict("good", "check", "No open regressions");
  return verdict("warn", "alert", `No open regressions, but ${counted(failing, "series fails", "series fail")}`);
}

function overviewStats(series, events, commits) {
  const own = series.filter((one) => !one.isControl && isActive(one));
  const [failing, stale] = ["failing", "stale"].map((health) => own.filter((one) => one.health === health).length);
  const slowed = series.filter(hasRegressed).length;
  const gains = events.filter(({ state, source }) => state === "improved" && source === "code").length;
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
        note: "series, still slower",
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
  const commands = el("div.stack", command("asv", "run", "HEAD~10..HEAD"), historyCommand("dashboard"));
  return card("", el("div.body.steps", text, commands));
}

function suitesCard(series) {
  const own = series.filter((one) => !one.isControl && isActive(one));
  const members = Map.groupBy(own, (one) => one.benchmark.suite);
  const trends = site.trends.filter(
    ({ machine, suite, measured }) => machine === urlParam("machine") && members.has(suite) && measured.length > 1,
  );
  const costliestFirst = (trend) => -trend.found.at(-1);
  const cards = sortedBy(trends, costliestFirst, (trend) => trend.suite).map((one) =>
    suiteTrend(one, members.get(one.suite)),
  );
  const showsAll = urlParam("suites") === "all" || cards.length <= FIRST_SUITES;
  const grid = el("div.suites", showsAll ? cards : cards.slice(0, FIRST_SUITES));
  const more = !showsAll && viewLink({ suites: "all" }, el("a.more", `Show all ${integer(cards.length)}`));
  const note = el("span.muted", "Geometric means. Faint: measured. Bold: detected changes only. Up is worse.");
  return cards.length && card(["Suites", note], grid, more);
}

function suiteTrend({ suite, first, last, measured, found }, members) {
  const [low, high] = extent([...measured, ...found]);
  const heights = (line) => Array.from(line, (cost) => 0.5 + (cost - (low + high) / 2) / Math.max(high - low, 0.1));
  const net = found.at(-1);
  let direction = "";
  if (Math.abs(net) >= 0.005) direction = net > 0 ? "slower" : "faster";
  const size = net ? delta(Math.exp(net), direction) : el("span.muted", "steady");
  const link = el(
    "a.suite",
    el("div", el("b.clip", { title: suite }, suite), size),
    sparkChart(TONES[direction] ?? "", `Trend of ${suite}`, heights(measured), heights(found)),
    el("small.muted", `${counted(members.length, "series", "series")} · ${counted(last - first + 1, "commit")}`),
  );
  return viewLink(toTable({ suite }), link);
}

/** Failing and stale series by benchmark, stale machines, and files that could not be read. */
function attentionCard(series) {
  const dated = (commit) => [commitLink(commit), " ", el("span.muted.wide", day(commit.date))];
  const affected = series.filter((one) => isFailingOrStale(one) && one.machineEnv.health === "ok");
  const groups = Map.groupBy(affected, (one) => `${one.health} ${one.benchmark.name}`);
  const benchmarks = [...groups.values()].map((members) => {
    const { health, benchmark, since } = maxBy(members, (one) => -one.since);
    const count = el("span.params", `${integer(members.length)} series`);
    const href = linkTo("benchmark", { name: benchmark.name, health });
    const name = el("a", { href }, breakable(benchmark.name), " ", count);
    return {
      health,
      what: members.length > 1 ? name : [seriesLink(members[0], { alone: true }), placeNote(members[0])],
      when: dated(site.commits[since]),
    };
  });
  const machines = chosenMachineEnvs()
    .filter(({ health }) => health === "stale")
    .map((machineEnv) => ({
      health: "stale",
      what: [el("b", machineEnv.machine), " ", el("span.params", `${machineEnv.env} has stopped reporting`)],
      when: dated(machineEnv.commits.at(-1)),
    }));
  const files = site.problems.map(([path, reason]) => ({
    health: "unread",
    what: [el("b", path), " ", el("span.params", reason)],
  }));
  const rows = [...sorted(benchmarks, (row) => row.health), ...machines, ...files];
  const columns = [
    { title: "State", cell: (row) => statusBadge(row.health) },
    { title: "What", kind: "name", cell: (row) => row.what },
    { title: "Since", cell: (row) => row.when },
  ];
  return (
    rows.length &&
    card(
      "Needs attention",
      dataTable({ label: "Needs attention", columns, rows: () => rows, suffix: "-attention", first: 5 }),
    )
  );
}
