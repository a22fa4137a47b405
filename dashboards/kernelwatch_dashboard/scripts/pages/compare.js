// Any two commits, side by side.
"use strict";

const VERDICT_VIEWS = new Map([
  ["", ["All", ["failed", "slower", "faster", "fixed", "edited", "added", "removed", "unchanged"]]],
  ["slower", ["Slower", ["slower"]]],
  ["faster", ["Faster", ["faster"]]],
  ["failed", ["Failed", ["failed"]]],
  ["other", ["Not comparable", ["fixed", "edited", "added", "removed"]]],
]);

async function comparePage() {
  const testbeds = chosenTestbeds();
  const head = asked("head") ? findCommit(asked("head")) : testbeds[0].commits.at(-1);
  const earlier = testbeds
    .filter((one) => one.commits.includes(head))
    .flatMap((one) => one.commits.filter(({ place }) => place < head.place));
  const base = asked("base") ? findCommit(asked("base")) : most(earlier, (commit) => commit.place);
  const top = [
    heading("Compare", "The stored results of two commits. A single result is noisy; the gate gives a verdict."),
    commitPickers(base, head),
  ];
  const only = (...why) => ({ title: "Compare", content: [top, card("", emptyState(...why))] });
  const unknown = [
    ["base", base],
    ["head", head],
  ].find(([side, commit]) => asked(side) && !commit);
  if (unknown)
    return only(
      "There is no such commit",
      `No measured commit matches ${asked(unknown[0])}. Type the start of a hash, or words from a subject.`,
    );
  if (site.commits.length < 2)
    return only(
      "Only one commit has been measured",
      "Measure another, and build this site again.",
      command("asv", "run", "HEAD~1^!"),
    );
  if (!base) return only("Choose a base", "No earlier commit was measured on the same machine.");
  const pairs = testbedPairs(base, head);
  if (!pairs.length)
    return only(
      "No machine has measured both",
      "Results from different machines say nothing of the code. The gate measures the two side by side:",
      command("kernelwatch", "gate", base.id, head.id),
    );

  const rows = await compareCommits(base, head, pairs);
  return {
    title: `${base.id} → ${head.id}`,
    content: [
      top,
      el("div.stats", comparisonStats(rows)),
      toolchainWarning(base, head, pairs),
      comparisonCard(rows, base, head),
    ],
  };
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
    // The list offers only what matches the field, so the field stands empty and shows the choice as its placeholder.
    const input = el("input", {
      list: "commits",
      placeholder: commit?.id ?? "Hash or subject",
      onchange: choose,
      "data-key": side,
      autocomplete: "off",
    });
    const about = commit
      ? [
          el("b.clip", { title: commit.subject }, commit.subject),
          el("span.muted", joined([commitLink(commit), day(commit.date)])),
        ]
      : [];
    return el("div.card.side", el("label", el("span.muted", capital(side)), input), el("div", about));
  };
  const swap = el(
    "a.button.square",
    {
      href: linkWith({ base: head?.id, head: base?.id }),
      "aria-label": "Swap base and head",
      title: "Swap",
      "data-key": "swap",
    },
    icon("swap"),
  );
  return el("div.sides", field("base", base), swap, field("head", head), el("datalist", { id: "commits" }, options));
}

function comparisonStats(rows) {
  const count = (verdict) => rows.filter((row) => row.verdict === verdict).length;
  const costs = rows
    .filter((row) => !row.series.peer && Number.isFinite(row.ratio))
    .map((row) => costOf(row.series, row.ratio));
  const backed = (verdict) =>
    `${whole(rows.filter((row) => row.verdict === verdict && row.found).length)} seen in the history too`;
  const tile = (show, tone, note) =>
    stat({
      label: capital(show),
      value: whole(count(show)),
      tone: count(show) ? tone : "",
      note,
      href: linkWith({ show }),
    });
  return [
    costs.length &&
      stat({
        label: "Geometric mean",
        value: percent(geometricMean(costs)),
        note: `of ${whole(costs.length)} series; up is worse`,
      }),
    tile("slower", "bad", backed("slower")),
    tile("faster", "good", backed("faster")),
    stat({ label: "Within noise", value: whole(count("unchanged")), note: "or under the threshold" }),
    tile("failed", "bad", "at head"),
  ];
}

function toolchainWarning(base, head, pairs) {
  const differences = pairs.map((testbeds) => {
    const sides = [base, head].map((commit, side) =>
      toolchainAt(testbeds[side], testbeds[side].commits.lastIndexOf(commit)),
    );
    const environments = distinct(testbeds.map(({ env }) => env));
    return [
      testbeds[1].machine,
      toolchainChanges(...sides).join(", ") || (environments.length > 1 && environments.join(" → ")),
    ];
  });
  return (
    differences.some(([, text]) => text) &&
    card("", el("div.body", el("div", badge("warn", "More than the code differs", "alert")), facts(differences)))
  );
}

function comparisonCard(all, base, head) {
  const [, verdicts] = VERDICT_VIEWS.get(asked("show")) ?? VERDICT_VIEWS.get("");
  const seriesOf = (row) => row.series;
  const inView = sorted(
    sorted(
      all.filter((row) => verdicts.includes(row.verdict)),
      severity,
      true,
    ),
    (row) => 2 * verdicts.indexOf(row.verdict) + !row.found,
  );
  const reading = (point) =>
    point &&
    (point.status === "ok" ? quantity(point.value, point.series.benchmark.unit) : el("span.muted", point.status));
  const outcome = ({ ratio, verdict }) =>
    ["slower", "faster", "unchanged"].includes(verdict)
      ? delta(ratio, verdict)
      : badge(verdict === "failed" ? "bad" : "plain", capital(verdict));
  const evidence = ({ found, verdict }) =>
    found ? "a lasting change" : ["slower", "faster"].includes(verdict) && el("span.muted", "unconfirmed");
  const [from, to] = sorted([base, head], (commit) => commit.place).map(({ id }) => id);
  const columns = [
    nameColumn(seriesOf, () => ({
      alone: true,
      at: head.id,
      ...(Math.abs(head.place - base.place) > 20 && { from, to }),
    })),
    testbedColumn(seriesOf, all),
    { title: "Base", kind: "number wide", key: (row) => row.base?.value, cell: (row) => reading(row.base) },
    { title: "Head", kind: "number", key: (row) => row.head?.value, cell: (row) => reading(row.head) },
    { title: "Change", kind: "number", key: (row) => row.ratio, cell: outcome },
    { title: "Size", kind: "middle wide", cell: ratioBar },
    {
      title: "History",
      hint: "Whether the whole history shows a change between the two",
      kind: "wide",
      when: inView.some(evidence),
      cell: evidence,
    },
  ];
  const table = dataTable({
    label: "Comparison",
    columns,
    rows: filtered(inView, seriesOf),
    sortAs: "sort",
    empty: nothingMatches,
  });
  const choices = [...VERDICT_VIEWS].map(([value, [label, held]]) => [
    value,
    label,
    all.filter((row) => held.includes(row.verdict)).length,
  ]);
  const download = csvButton(
    `${site.project}-${base.id}-${head.id}`,
    {
      ...seriesColumns(seriesOf),
      base: (row) => row.base?.value,
      head: (row) => row.head?.value,
      ratio: (row) => row.ratio,
      verdict: (row) => row.verdict,
    },
    table.ordered,
  );
  return card(
    "",
    el("div.bar", segments("show", "Which series", choices)),
    filterBar(all.map(seriesOf), () => table.show(filtered(inView, seriesOf)), download),
    table,
    el("div.body", facts([["Confirm", command("kernelwatch", "gate", base.id, head.id)]])),
  );
}

/** Out from the middle, on a scale that lets 3% show beside 300%. */
function ratioBar({ ratio, verdict }) {
  if (!Number.isFinite(ratio)) return "";
  const width = `${50 * Math.min(1, Math.sqrt(Math.abs(Math.log2(ratio))))}%`;
  const tone = TONES[verdict] ?? "plain";
  return el(
    `span.ratio.${tone}`,
    { "aria-hidden": "true" },
    el("i", { style: { width, [ratio > 1 ? "left" : "right"]: "50%" } }),
  );
}
