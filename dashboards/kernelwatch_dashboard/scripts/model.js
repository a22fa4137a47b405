// The site's data as linked objects. The index comes whole; values and notes are fetched for the series on show.
"use strict";

/** `commits`, `testbeds` (a machine with an environment), `benchmarks`, `series`, `events` and so on. */
const site = {};

async function loadSite(name) {
  const index = await loadShard(name);
  const tables = ["commits", "benchmarks", "series", "changes", "events", "work"].map((key) => [
    key,
    rowsOf(index[key]),
  ]);
  Object.assign(site, index, Object.fromEntries(tables));

  site.commits.forEach((commit, place) =>
    Object.assign(commit, { place, id: commit.commit.slice(0, site.hashLength) }),
  );
  for (const testbed of site.testbeds) {
    testbed.series = [];
    testbed.id = `${testbed.machine}/${testbed.env}`;
    testbed.commits = Array.from(testbed.places, (place) => site.commits[place]);
  }
  for (const testbed of site.testbeds) testbed.label = testbedLabel(testbed);
  for (const benchmark of site.benchmarks) benchmark.series = [];
  site.series.forEach((series, number) => {
    series.number = number;
    series.changes = [];
    series.benchmark = site.benchmarks[series.benchmark];
    series.testbed = site.testbeds[series.testbed];
    series.rank = series.testbed.series.push(series) - 1;
    series.benchmark.series.push(series);
  });
  for (const work of site.work) site.series[work.series].work = work;
  for (const event of site.events) {
    Object.assign(event, { changes: [], commit: site.commits[event.place], before: site.commits[event.before] });
  }
  for (const change of site.changes) {
    change.series = site.series[change.series];
    change.event = site.events[change.event];
    change.series.changes.push(change);
    change.event.changes.push(change);
  }
}

/** No more of the machine and the environment than tells it from the others. */
function testbedLabel({ machine, env }) {
  const neighbours = site.testbeds.filter((other) => other.machine === machine);
  if (neighbours.length === 1) return machine;
  return neighbours.length === site.testbeds.length ? env : `${machine} · ${env}`;
}

const onMachine = (machine) => (testbed) => !machine || testbed.machine === machine;
const chosenTestbeds = () => site.testbeds.filter(onMachine(asked("machine")));
const chosenSeries = () => chosenTestbeds().flatMap((testbed) => testbed.series);
const isActive = ({ health }) => health !== "retired" && health !== "skipped";
const isUnwell = ({ health }) => health === "failing" || health === "stale";
const isOpen = ({ state }) => state === "open";
const hasRegressed = ({ changes }) => changes.some((change) => isOpen(change) && change.source === "code");

/** Above 1 is worse, whichever way the benchmark counts. */
const costOf = (series, ratio) => (series.higherIsBetter ? 1 / ratio : ratio);

/** A change to, from or across zero has no ratio, and counts as the largest. */
const severity = ({ ratio }) => (ratio > 0 ? Math.abs(Math.log(ratio)) : Infinity);

/** The events on the chosen machine, each with only that machine's changes, the most pressing first. */
function chosenEvents() {
  const wanted = onMachine(asked("machine"));
  return site.events.flatMap((event) => {
    const kept = event.changes.filter((change) => wanted(change.series.testbed));
    const changes = sorted(sorted(kept, severity, true), ({ state }) => site.states.indexOf(state));
    return changes.length ? [{ ...event, changes, state: changes[0].state }] : [];
  });
}

/** The commit that starts with this hash, or else the newest whose subject holds this text. */
function findCommit(text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return undefined;
  const hash = wanted.length >= 4 && site.commits.findLast(({ commit }) => commit.toLowerCase().startsWith(wanted));
  return hash || site.commits.findLast(({ id, subject }) => id === text || subject.toLowerCase().includes(wanted));
}

const contenderOf = (series) => unquoted(series.reprs[series.benchmark.contenderAxis] ?? "");

/** The same case as run by each contender, this one included. */
function contenders(series) {
  const { benchmark } = series;
  if (benchmark.contenderAxis < 0) return [series];
  const caseOf = ({ testbed, reprs }) => [testbed.id, ...reprs.toSpliced(benchmark.contenderAxis, 1)].join("\n");
  return (benchmark.cases ??= grouped(benchmark.series, caseOf)).get(caseOf(series));
}

/** How many times as fast as a peer, if both were last measured in the same run. */
function speedOver(series, name) {
  const peer = contenders(series).find((other) => other.peer && contenderOf(other) === name);
  return peer && !series.peer && peer.turn === series.turn ? costOf(series, peer.value / series.value) : NaN;
}

const peerNames = (series) => distinct(series.filter((one) => one.peer && one.health !== "retired").map(contenderOf));

/** The share of the roofline reached: the least time that the machine's ceilings allow, over the time taken. */
function rooflineShare({ work, value }) {
  if (!work?.peakBytes || !work.peakFlops) return NaN;
  return Math.max(work.bytes / work.peakBytes, work.flops / work.peakFlops) / value;
}

const inCache = (work) => work.cached && work.timer !== "wall";
const boundByMemory = (work) => !(work.flops / work.peakFlops > work.bytes / work.peakBytes);

/** What the toolchain was in one of a testbed's runs, which are numbered by `turn`. */
const toolchainAt = (testbed, turn) => testbed.toolchains.findLast((one) => one.turn <= turn).facts;

/** Such as `triton 3.6.0 → 3.7.1`. A fact that only one side records may have been so all along. */
function toolchainChanges(before, after) {
  const names = Object.keys(before).filter((name) => Object.hasOwn(after, name) && before[name] !== after[name]);
  return names.map((name) => `${name} ${before[name] || "unset"} → ${after[name] || "unset"}`);
}
