// Two commits' results, paired series by series and judged against each series' own noise.

import { distinct, extent } from "./lists.js";
import { chosenMachineEnvs } from "./model.js";
import { fullName } from "./series.js";
import { loadCommit } from "./values.js";

/** A difference of two results must exceed this many half noise bands, which is about three standard deviations. */
const NOISE_BANDS = 2.5;

/** Pairs of one machine, for base and head: each environment that measured both, or else the latest of each. */
export function machineEnvPairs(base, head) {
  return [...Map.groupBy(chosenMachineEnvs(), (machineEnv) => machineEnv.machine).values()].flatMap((machineEnvs) => {
    const [withBase, withHead] = [base, head].map((commit) =>
      machineEnvs.filter((machineEnv) => machineEnv.commits.includes(commit)),
    );
    const shared = withBase.filter((machineEnv) => withHead.includes(machineEnv));
    if (shared.length) return shared.map((machineEnv) => [machineEnv, machineEnv]);
    return withBase.length && withHead.length ? [[withBase[0], withHead[0]]] : [];
  });
}

/** Rows of `{series, base, head, ratio, verdict, inHistory}`, where `base` and `head` are points. */
export async function compareCommits(base, head, pairs) {
  const comparing = pairs.map(async ([onBase, onHead]) => {
    const sides = await Promise.all([loadCommit(onBase, base), loadCommit(onHead, head)]);
    const [before, after] = sides.map((points) => new Map(points.map((point) => [fullName(point.series), point])));
    return distinct([...after.keys(), ...before.keys()]).map((name) => judge(before.get(name), after.get(name)));
  });
  return (await Promise.all(comparing)).flat();
}

function judge(base, head) {
  const row = { series: (head ?? base).series, base, head, ratio: NaN };
  if (!head) return { ...row, verdict: "removed" };
  if (head.status !== "ok") return { ...row, verdict: "failed" };
  if (!base) return { ...row, verdict: "added" };
  if (base.status !== "ok") return { ...row, verdict: "fixed" };
  if (base.version && head.version && base.version !== head.version) return { ...row, verdict: "edited" };

  const rise = Math.sign(head.value - base.value);
  const quotient = rise === 0 ? 1 : head.value / base.value;
  const ratio = quotient > 0 ? quotient : NaN;
  const inHistory = rise !== 0 && changesBetween(base, head) === rise;
  const least = Math.max(Math.log1p(row.series.slowdown), NOISE_BANDS * (row.series.noise || 0));
  const overlap = base.low <= head.high && head.low <= base.high;
  const withinNoise = overlap || Math.abs(Math.log(ratio)) <= least;
  if (withinNoise && !inHistory) return { ...row, ratio, inHistory, verdict: "unchanged" };
  const isBetter = row.series.higherIsBetter ? rise > 0 : rise < 0;
  return { ...row, ratio, inHistory, verdict: isBetter ? "faster" : "slower" };
}

/** The sign of the history's net change from base to head; 0 if it is under half the slowdown to catch. */
function changesBetween(base, head) {
  const [first, last] = extent([base.commit.index, head.commit.index]);
  const changes = distinct([base.series, head.series]).flatMap((series) => series.changes);
  const net = changes
    .filter(({ commitIndex }) => commitIndex > first && commitIndex <= last)
    .reduce((sum, change) => sum + change.new - change.old, 0);
  const least = (Math.min(Math.abs(base.value), Math.abs(head.value)) * head.series.slowdown) / 2;
  return Math.abs(net) > least ? Math.sign(net * (head.commit.index - base.commit.index)) : 0;
}
