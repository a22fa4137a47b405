// Two commits' results, paired series by series and judged against each series' own noise.
"use strict";

/** A difference of two results must exceed this many half noise bands, which is about three standard deviations. */
const NOISE_BANDS = 2.5;

/** Each machine's `[base's testbed, head's testbed]`: the environments that measured both, or else its latest of each. */
function testbedPairs(base, head) {
  return [...grouped(chosenTestbeds(), (testbed) => testbed.machine).values()].flatMap((testbeds) => {
    const [withBase, withHead] = [base, head].map((commit) =>
      testbeds.filter((testbed) => testbed.commits.includes(commit)),
    );
    const shared = withBase.filter((testbed) => withHead.includes(testbed));
    if (shared.length) return shared.map((testbed) => [testbed, testbed]);
    return withBase.length && withHead.length ? [[withBase[0], withHead[0]]] : [];
  });
}

/** Rows of `{series, base, head, ratio, verdict, found}`, where `base` and `head` are points. */
async function compareCommits(base, head, pairs) {
  const comparing = pairs.map(async ([baseTestbed, headTestbed]) => {
    const sides = await Promise.all([loadCommit(baseTestbed, base), loadCommit(headTestbed, head)]);
    const [before, after] = sides.map((points) => new Map(points.map((point) => [fullName(point.series), point])));
    return distinct([...after.keys(), ...before.keys()]).map((name) => judged(before.get(name), after.get(name)));
  });
  return (await Promise.all(comparing)).flat();
}

function judged(base, head) {
  const row = { series: (head ?? base).series, base, head, ratio: NaN };
  if (!head) return { ...row, verdict: "removed" };
  if (head.status !== "ok") return { ...row, verdict: "failed" };
  if (!base) return { ...row, verdict: "added" };
  if (base.status !== "ok") return { ...row, verdict: "fixed" };
  if (base.version && head.version && base.version !== head.version) return { ...row, verdict: "edited" };

  const ratio = base.value === head.value ? 1 : head.value / base.value > 0 ? head.value / base.value : NaN;
  const rise = Math.sign(head.value - base.value);
  const found = rise !== 0 && changesBetween(base, head) === rise;
  const least = Math.max(Math.log1p(row.series.slowdown), NOISE_BANDS * (row.series.noise || 0));
  const overlap = base.low <= head.high && head.low <= base.high;
  const moved = found || (!overlap && !(Math.abs(Math.log(ratio)) <= least));
  const verdict = !moved ? "unchanged" : rise > 0 === Boolean(row.series.higherIsBetter) ? "faster" : "slower";
  return { ...row, ratio, found, verdict };
}

/** Which way the changes that the history found between two points moved the series, if they add up to a real one. */
function changesBetween(base, head) {
  const [first, last] = extent([base.commit.place, head.commit.place]);
  const changes = distinct([base.series, head.series]).flatMap((series) => series.changes);
  const net = changes
    .filter(({ place }) => place > first && place <= last)
    .reduce((sum, change) => sum + change.new - change.old, 0);
  return Math.abs(net) > (Math.min(Math.abs(base.value), Math.abs(head.value)) * head.series.slowdown) / 2
    ? Math.sign(net * (head.commit.place - base.commit.place))
    : 0;
}
