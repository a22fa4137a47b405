// The site's data as linked objects. The index is loaded whole, and values only for the series on show.

import { loadChunk, rowsOf } from "./chunks.js";
import { unquoted } from "./format.js";
import { distinct, sortedBy } from "./lists.js";
import { urlParam } from "./route.js";

/** The fields that index.py writes, such as `commits`, `machineEnvs`, `benchmarks`, `series` and `events`. */
export const site = {};

export async function loadSite(indexName) {
  Object.assign(site, await loadChunk(indexName));
  for (const key of ["commits", "benchmarks", "series", "changes", "events", "work"]) site[key] = rowsOf(site[key]);

  site.commits.forEach((commit, index) => {
    Object.assign(commit, { index, id: commit.commit.slice(0, site.hashLength) });
  });
  for (const machineEnv of site.machineEnvs) {
    machineEnv.series = [];
    machineEnv.id = `${machineEnv.machine}/${machineEnv.env}`;
    machineEnv.commits = Array.from(machineEnv.commitIndexes, (index) => site.commits[index]);
  }
  for (const benchmark of site.benchmarks) {
    benchmark.series = [];
    benchmark.timed = site.benchmarks[benchmark.timed];
    if (benchmark.timed) benchmark.timed.memory = benchmark;
  }
  site.series.forEach((series, number) => {
    series.number = number;
    series.changes = [];
    series.benchmark = site.benchmarks[series.benchmark];
    series.machineEnv = site.machineEnvs[series.machineEnv];
    series.seriesIndex = series.machineEnv.series.length;
    series.machineEnv.series.push(series);
    series.benchmark.series.push(series);
  });
  for (const work of site.work) site.series[work.series].work = work;
  for (const event of site.events) {
    Object.assign(event, { changes: [], commit: site.commits[event.commitIndex], before: site.commits[event.before] });
  }
  for (const change of site.changes) {
    change.series = site.series[change.series];
    change.event = site.events[change.event];
    change.series.changes.push(change);
    change.event.changes.push(change);
  }
  site.events.forEach((event, number) => {
    const worst = site.changes[event.worst];
    event.number = number;
    event.changes = sortedBy(event.changes, (change) => change !== worst, stateOrder, largestFirst);
  });
}

export const onMachine = (machine) => (machineEnv) => !machine || machineEnv.machine === machine;
export const chosenMachineEnvs = () => site.machineEnvs.filter(onMachine(urlParam("machine")));
/** Peak memory is shown beside its call's time, and stands on its own only while it needs a look. */
export const chosenSeries = () =>
  chosenMachineEnvs()
    .flatMap((machineEnv) => machineEnv.series)
    .filter((one) => !isMemory(one) || one.changes.some((change) => isUnresolved(change) || isInDoubt(change)));
export const isActive = ({ health }) => health !== "retired" && health !== "skipped";
export const isFailingOrStale = ({ health }) => health === "failing" || health === "stale";
export const isOpen = ({ state }) => state === "open";
export const isInDoubt = ({ state }) => state === "unconfirmed" || state === "recovering";
export const isRegression = (change) => isOpen(change) && change.blamesCode;
export const isUnresolved = ({ state, direction }) => direction === "slower" && site.unresolvedStates.includes(state);
export const hasRegressed = ({ changes }) => changes.some(isRegression);
/** The change with which a series began to fail, if it still does. One that has never worked has none. */
export const lastingFailure = ({ changes }) =>
  changes.find(({ kind, state }) => kind === "failure" && (state === "failing" || state === "accepted"));

export const isMemory = ({ benchmark }) => Boolean(benchmark.timed);
export const memoryOf = (series) => counterpart(series, series.benchmark.memory);
export const timedOf = (series) => counterpart(series, series.benchmark.timed);

/** The peak memory of a series' call, if it was measured in the same run as the latest time. */
export function latestMemory(series) {
  const memory = memoryOf(series);
  return memory?.runIndex === series.runIndex && !series.fails ? memory.value : NaN;
}

/** The series of another benchmark with the same machine, environment and parameters. */
function counterpart(series, benchmark) {
  if (!benchmark) return undefined;
  const keyOf = ({ machineEnv, reprs }) => [machineEnv.id, ...reprs].join("\n");
  benchmark.byKey ??= new Map(benchmark.series.map((one) => [keyOf(one), one]));
  return benchmark.byKey.get(keyOf(series));
}

/** What "slower" or "faster" means for a series. */
export const directionText = (series, direction) =>
  (isMemory(series) && { slower: "more memory", faster: "less memory" }[direction]) || direction;

/** Above 1 is worse, whichever way the benchmark counts. */
export const costOf = (series, ratio) => (series.higherIsBetter ? 1 / ratio : ratio);

/** A change to, from or across zero has no ratio, and counts as the largest. */
const severity = ({ ratio }) => (ratio > 0 ? Math.abs(Math.log(ratio)) : Infinity);

export const largestFirst = (change) => -severity(change);
export const stateOrder = ({ state }) => site.states.indexOf(state);

/** The events with only the changes that `keep` returns. Python's order holds, unless an event has lost its worst. */
export function narrowedEvents(events, keep) {
  const narrowed = events.flatMap((event) => {
    const changes = keep(event.changes);
    return changes.length ? [{ ...event, changes, state: changes[0].state }] : [];
  });
  if (narrowed.every(({ changes }) => changes[0] === changes[0].event.changes[0])) return narrowed;
  return sortedBy(
    narrowed,
    stateOrder,
    ({ direction }) => direction !== "slower",
    ({ changes }) => largestFirst(changes[0]),
  );
}

export function chosenEvents() {
  const wanted = onMachine(urlParam("machine"));
  return narrowedEvents(site.events, (changes) => changes.filter((change) => wanted(change.series.machineEnv)));
}

/** The commit that starts with this hash, or else the newest whose subject holds this text. */
export function findCommit(text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return undefined;
  // A table's `#100` must not find its `#1000`.
  const named = site.commits.find(({ commit }) => commit.toLowerCase() === wanted);
  if (named) return named;
  const hash = wanted.length >= 4 && site.commits.findLast(({ commit }) => commit.toLowerCase().startsWith(wanted));
  return hash || site.commits.findLast(({ id, subject }) => id === text || subject.toLowerCase().includes(wanted));
}

export const contenderOf = (series) => unquoted(series.reprs[series.benchmark.contenderAxis] ?? "");

/** The series that differ from this one only in the contender, and this one. */
export function contenders(series) {
  const { benchmark } = series;
  if (benchmark.contenderAxis < 0) return [series];
  const caseOf = ({ machineEnv, reprs }) => [machineEnv.id, ...reprs.toSpliced(benchmark.contenderAxis, 1)].join("\n");
  benchmark.cases ??= Map.groupBy(benchmark.series, caseOf);
  return benchmark.cases.get(caseOf(series));
}

/** How many times as fast as the control `name`, if both were last measured in the same run. */
export function speedOver(series, name) {
  const control = contenders(series).find((other) => other.isControl && contenderOf(other) === name);
  return control && !series.isControl && !isMemory(series) && control.runIndex === series.runIndex
    ? costOf(series, control.value / series.value)
    : NaN;
}

export const controlNames = (series) =>
  distinct(series.filter((one) => one.isControl && one.health !== "retired").map(contenderOf));

export const rooflineShare = ({ work }) => work?.share;

export const toolchainAt = (machineEnv, runIndex) =>
  machineEnv.toolchains.findLast((one) => one.runIndex <= runIndex).facts;

/** Such as `triton 3.6.0 → 3.7.1`. What only one side records does not count as changed. */
export function toolchainChanges(before, after) {
  const names = Object.keys(before).filter((name) => Object.hasOwn(after, name) && before[name] !== after[name]);
  return names.map((name) => `${name} ${before[name] || "unset"} → ${after[name] || "unset"}`);
}

/** Whether it has too few results to tell how it is doing. */
export const isUntold = (series) => series.tooFew && isActive(series) && !series.fails;
