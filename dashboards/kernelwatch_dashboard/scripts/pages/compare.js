// Any two commits, side by side.

import { gateCommand, measureCommand } from "../commands.js";
import { compareCommits, differs, isUnconfirmed, machineEnvPairs, rowTone } from "../comparison.js";
import { csvButton, fieldColumns, SERIES_COLUMNS } from "../csv.js";
import { el, icon } from "../dom.js";
import { filterBar, filtered, NO_FILTERS, nothingMatches } from "../filters.js";
import { capitalise, day, integer, percent, quantity } from "../format.js";
import { geometricMean, maxBy, sorted, sortedBy } from "../lists.js";
import {
  chosenMachineEnvs,
  costOf,
  directionText,
  findCommit,
  isMemory,
  largestFirst,
  site,
  toolchainAt,
  toolchainChanges,
} from "../model.js";
import { navigate, urlParam, viewLink } from "../route.js";
import { nameColumns, seriesOf } from "../series.js";
import { statusBadge } from "../status.js";
import { dataTable } from "../table.js";
import {
  badge,
  card,
  chosenView,
  commitLink,
  countStat,
  delta,
  emptyState,
  facts,
  heading,
  joined,
  stat,
  TONES,
  viewTabs,
} from "../widgets.js";

const NOT_COMPARABLE = ["fixed", "edited", "added", "removed", "not measured"];
const VERDICT_ORDER = ["failed", "slower", "faster", "too few to tell", ...NOT_COMPARABLE, "unchanged"];
const verdictOf = ({ series, verdict }) => directionText(series, verdict);
const VERDICT_VIEWS = [
  { id: "", label: "All", holds: () => true },
  { id: "slower", label: "Slower", holds: (row) => verdictOf(row) === "slower" },
  { id: "faster", label: "Faster", holds: (row) => verdictOf(row) === "faster" },
  { id: "memory", label: "Memory", holds: ({ series }) => isMemory(series) },
  { id: "failed", label: "Failed", holds: ({ verdict }) => verdict === "failed" },
  { id: "few", label: "Too few to tell", holds: ({ verdict }) => verdict === "too few to tell" },
  { id: "other", label: "Not comparable", holds: ({ verdict }) => NOT_COMPARABLE.includes(verdict) },
];

export async function comparePage() {
  const machineEnvs = chosenMachineEnvs();
  const head = urlParam("head") ? findCommit(urlParam("head")) : machineEnvs[0].commits.at(-1);
  const earlier = machineEnvs
    .filter((one) => one.commits.includes(head))
    .flatMap((one) => one.commits.filter(({ index }) => index < head.index));
  const base = urlParam("base") ? findCommit(urlParam("base")) : maxBy(earlier, (commit) => commit.index);
  const top = [
    heading("Compare", "The stored results of two commits. A single result is noisy; the gate gives a verdict."),
    commitPickers(base, head),
  ];
  const message = (...why) => ({ title: "Compare", content: [top, card("", emptyState(...why))] });
  for (const [side, commit] of Object.entries({ base, head })) {
    if (commit || !urlParam(side)) continue;
    const hint = "Type the start of a hash, or words from a subject.";
    return message("There is no such commit", `No measured commit matches ${urlParam(side)}. ${hint}`);
  }
  if (site.commits.length < 2) {
    const hint = "Measure another, and build this site again.";
    return message("Only one commit has been measured", hint, measureCommand("HEAD~1^!"));
  }
  if (!base) return message("Choose a base", "No earlier commit was measured on the same machine.");
  const pairs = machineEnvPairs(base, head);
  if (!pairs.length) {
    const hint = "Results from different machines say nothing of the code. The gate measures the two side by side:";
    return message("No machine has measured both", hint, gateCommand(base, head));
  }

  // Peak memory has a row only where it moved. All else that became of it, its call's time tells.
  const rows = (await compareCommits(base, head, pairs)).filter((row) => !isMemory(row.series) || differs(row));
  if (!rows.length) return message("Not measured", "The result files of both commits are empty.");
  const stats = el("div.stats", comparisonStats(rows));
  const content = [
    top,
    stats,
    toolchainWarning(base, head, pairs),
    oneSidedNote(base, head, pairs),
    comparisonCard(rows, base, head),
  ];
  return { title: `${base.id} → ${head.id}`, content };
}

function commitPickers(base, head) {
  const options = site.commits
    .toReversed()
    .map(({ id, subject, date }) => el("option", { value: id }, joined([subject, day(date)])));
  const field = (side, commit) => {
    const choose = ({ target }) => {
      navigate({ base: base?.id, head: head?.id, [side]: findCommit(target.value)?.id ?? target.value });
      target.value = "";
    };
    // A datalist offers only what matches the field. So the field stays empty, and its placeholder shows the choice.
    const input = el("input", {
      list: "commits",
      placeholder: commit?.id ?? "Hash or subject",
      onchange: choose,
      "data-key": side,
      autocomplete: "off",
    });
    const about = commit && [
      el("b.clip", { title: commit.subject }, commit.subject),
      el("span.muted", joined([commitLink(commit), day(commit.date)])),
    ];
    return el("div.card.side", el("label", el("span.muted", capitalise(side)), input), el("div", about));
  };
  const swapAttributes = { "aria-label": "Swap base and head", title: "Swap", "data-key": "swap" };
  const swap = viewLink({ base: head?.id, head: base?.id }, el("a.button.square", swapAttributes, icon("swap")));
  return el("div.sides", field("base", base), swap, field("head", head), el("datalist", { id: "commits" }, options));
}

function comparisonStats(rows) {
  const having = (verdict) => rows.filter((row) => verdictOf(row) === verdict);
  const costs = rows
    .filter((row) => !row.series.isControl && !isMemory(row.series) && Number.isFinite(row.ratio))
    .map((row) => costOf(row.series, row.ratio));
  const tile = (verdict, show, note, tone) =>
    countStat({
      label: capitalise(verdict),
      count: having(verdict).length,
      note,
      tone,
      changes: { ...NO_FILTERS, show },
    });
  function differing(verdict, show = verdict, usualTone = TONES[verdict]) {
    const unconfirmed = having(verdict).filter(isUnconfirmed).length;
    const tone = unconfirmed === having(verdict).length ? "warn" : usualTone;
    return tile(verdict, show, unconfirmed ? `${integer(unconfirmed)} unconfirmed` : "series", tone);
  }
  const note = `of ${integer(costs.length)} series; up is worse`;
  return [
    costs.length && stat({ label: "Geometric mean", value: percent(geometricMean(costs)), note }),
    differing("slower"),
    differing("faster"),
    having("more memory").length && differing("more memory", "memory", "bad"),
    having("less memory").length && differing("less memory", "memory", "good"),
    countStat({ label: "Within noise", count: having("unchanged").length, note: "or under the threshold" }),
    tile("failed", "failed", "at head", "bad"),
    having("too few to tell").length && tile("too few to tell", "few", "their noise is unknown", "warn"),
    having("not measured").length && tile("not measured", "other", "at base or at head", "warn"),
  ];
}

/** Machines and environments that measured only one of the two have no rows, and must not pass for unchanged. */
function oneSidedNote(base, head, pairs) {
  const left = chosenMachineEnvs().filter(
    (one) => !pairs.flat().includes(one) && (one.commits.includes(base) || one.commits.includes(head)),
  );
  const labels = left.map(({ label }) => label).join(", ");
  return left.length && el("p.muted", `Not compared, as only one of the two was measured there: ${labels}.`);
}

function toolchainWarning(base, head, pairs) {
  const lastToolchain = (machineEnv, commit) => toolchainAt(machineEnv, machineEnv.commits.lastIndexOf(commit));
  const differences = pairs.map(([onBase, onHead]) => {
    const changes = toolchainChanges(lastToolchain(onBase, base), lastToolchain(onHead, head));
    const newEnv = onBase.env !== onHead.env && `${onBase.env} → ${onHead.env}`;
    return [onHead.machine, changes.join(", ") || newEnv];
  });
  if (!differences.some(([, text]) => text)) return "";
  return card("", el("div.body", el("div", badge("warn", "More than the code differs", "alert")), facts(differences)));
}

function comparisonCard(all, base, head) {
  const verdictOrder = (row) => VERDICT_ORDER.indexOf(row.verdict);
  const inView = sortedBy(
    all.filter(chosenView(VERDICT_VIEWS).holds),
    verdictOrder,
    // What broke between the two goes before what was broken already.
    (row) => row.base?.status !== "ok",
    largestFirst,
  );
  const reading = (point) =>
    point &&
    (point.status === "ok" ? quantity(point.value, point.series.benchmark.unit) : el("span.muted", point.status));
  function outcome(row) {
    if (differs(row) || row.verdict === "unchanged") return delta(row.ratio, verdictOf(row), rowTone(row));
    return badge(row.verdict === "failed" ? "bad" : "plain", capitalise(row.verdict));
  }
  const state = (row) => isUnconfirmed(row) && statusBadge("unconfirmed");
  const evidence = (row) => state(row) || (differs(row) && "a lasting change");
  const [from, to] = sorted([base, head], (commit) => commit.index).map(({ id }) => id);
  const zoom = Math.abs(head.index - base.index) > 20 ? { from, to } : {};
  const columns = [
    ...nameColumns({ options: () => ({ alone: true, at: head.id, ...zoom }), state }),
    { title: "Base", kind: "number wide", key: (row) => row.base?.value, cell: (row) => reading(row.base) },
    { title: "Head", kind: "number", key: (row) => row.head?.value, cell: (row) => reading(row.head) },
    { title: "Change", kind: "number", key: (row) => row.ratio, cell: outcome },
    { title: "Size", kind: "middle wide", cell: ratioBar },
    {
      title: "History",
      hint: "Whether both results lie on levels that lasted",
      kind: "wide",
      when: inView.some(evidence),
      cell: evidence,
    },
  ];
  const rows = () => filtered(inView);
  const table = dataTable({ label: "Comparison", columns, rows, empty: nothingMatches });
  const csvColumns = {
    ...SERIES_COLUMNS,
    base: (row) => row.base?.value,
    head: (row) => row.head?.value,
    ...fieldColumns("ratio", "verdict", "lasting"),
  };
  const download = csvButton(`${site.project}-${base.id}-${head.id}`, csvColumns, table.ordered);
  const views = VERDICT_VIEWS.filter(({ id }) => id !== "memory" || site.benchmarks.some(({ timed }) => timed));
  const gate = gateCommand(base, head);
  return card(
    "",
    el("div.bar", viewTabs("Which series", views, all)),
    filterBar(all.map(seriesOf), download),
    table,
    gate && el("div.body", facts([["Confirm", gate]])),
  );
}

/** A bar from the middle of the cell. Its scale is a square root, so that 3% still shows beside 300%. */
function ratioBar(row) {
  const { ratio } = row;
  if (!Number.isFinite(ratio)) return "";
  const width = `${50 * Math.min(1, Math.sqrt(Math.abs(Math.log2(ratio))))}%`;
  const style = ratio > 1 ? { width, left: "50%" } : { width, right: "50%" };
  return el(`span.ratio.${rowTone(row)}`, { "aria-hidden": "true" }, el("i", { style }));
}
