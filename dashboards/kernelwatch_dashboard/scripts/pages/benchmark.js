// One benchmark: the history of the series that the address picks, and all that is known of the one in focus.
"use strict";

const MOST_CHOICES = 8;

async function benchmarkPage() {
  const benchmark = site.benchmarks.find(({ name }) => name === asked("name"));
  if (!benchmark) return deadEnd("There is no such benchmark", `Nothing here is named ${asked("name")}.`);
  const top = (...beside) =>
    el(
      "div",
      el("p.crumb", el("a", { href: linkTo("", { suite: benchmark.suite, go: "benchmarks" }) }, benchmark.suite), " /"),
      heading(breakable(benchmark.name.replace(/^[^.]*\.(?=.)/, "")), ...beside),
    );
  const onOffer = benchmark.series.filter((series) => onMachine(asked("machine"))(series.testbed));
  const picked = pickedSeries(onOffer);
  if (!picked.length) {
    const all = el(
      "a.link",
      { href: linkTo("benchmark", { name: benchmark.name, machine: "" }) },
      "Show all of its series",
    );
    return {
      title: benchmark.name,
      content: [
        top(),
        card(
          "",
          pickers(benchmark, onOffer),
          emptyState("No series matches", "This combination was never run here.", all),
        ),
      ],
    };
  }

  const series = picked.find((one) => contenderOf(one) === asked("focus") && asked("focus")) ?? picked[0];
  const drawn = distinct([series, ...picked.filter(({ health }) => health !== "skipped")]).slice(0, MARKERS.length);
  const [notes, ...histories] = await Promise.all([loadNotes(series), ...drawn.map(loadHistory)]);
  const rates = RATES.filter((rate) => series.work?.[rate.id] > 0);
  const metric = rates.find(({ id }) => id === asked("y")) ?? VALUE;
  const lines = picked
    .filter((one) => drawn.includes(one))
    .map((one) => {
      const points = histories[drawn.indexOf(one)];
      return {
        series: one,
        points: metric === VALUE ? points : ofLatestVersion(points),
        label: lineLabel(one, picked),
      };
    });
  const focus = lines.find((line) => line.series === series);
  const levels = notes.levels.filter(({ last }) => last >= focus.points[0].commit.place);
  const spans = distinct(histories.flat().map(({ commit }) => commit)).length > 1;
  const chart = spans && historyChart({ lines, focus, levels, metric, logarithmic: asked("scale") === "log" });
  const noHistory = el("p.note", "This has been run at one commit. Its history is drawn here from the second on.");
  return {
    title: benchmark.name,
    content: [
      top(joined([parametersText(series), series.testbed.label]), el("div.row", historyDownloads(series, lines))),
      el("div.stats", seriesStats(series)),
      card(
        "",
        pickers(benchmark, onOffer),
        chart ? [chart.node, chartBar(chart, rates, metric, focus, levels)] : noHistory,
      ),
      seriesChangesCard(series, notes),
      siblingsCard(series, picked, lines),
      kernelsCard(notes.kernels),
      aboutCard(series, notes.code),
    ],
    shown: chart.draw,
  };
}

/** Those with results first, and the project's own before its peers. */
function pickedSeries(offered) {
  const fixed = [...currentRoute().query].filter(([name]) => /^p\d+$/.test(name));
  const matches = ({ testbed, reprs }) =>
    [testbed.id, ""].includes(asked("on")) && fixed.every(([name, repr]) => reprs[name.slice(1)] === repr);
  const standing = (series) => 4 * Number.isNaN(series.value) + 2 * (series.health === "retired") + series.peer;
  return sorted(
    sorted(offered.filter(matches), (series) => site.testbeds.indexOf(series.testbed)),
    standing,
  );
}

/** The bytes and FLOPs on record are the latest version's, and another may have done other work. */
function ofLatestVersion(points) {
  const version = measured(points).at(-1)?.version;
  return points.filter((point) => point.version === version);
}

/** What tells a series from the others on show. */
function lineLabel(series, all) {
  const where = all.some((other) => other.testbed !== series.testbed) && series.testbed.label;
  return [parametersText(series, variesIn(all)), where].filter(Boolean).join(", ") || contenderOf(series);
}

/** A control for the machine, and for each parameter that has more than one value. */
function pickers(benchmark, offered) {
  const axes = Array.from(
    { length: Math.max(0, ...distinct(offered.map(({ reprs }) => reprs.length))) },
    (_, axis) => axis,
  );
  const controls = [
    picker(
      "on",
      "machine",
      distinct(offered.map(({ testbed }) => testbed)).map(({ id, label }) => [id, label]),
    ),
    ...axes.map((axis) => {
      const reprs = distinct(offered.map((series) => series.reprs[axis])).filter((repr) => repr !== undefined);
      return picker(
        `p${axis}`,
        axisName(benchmark, axis),
        reprs.map((repr) => [repr, unquoted(repr)]),
      );
    }),
  ].filter(Boolean);
  return controls.length && el("div.bar.pickers", controls);
}

function picker(name, label, values) {
  if (values.length < 2) return "";
  const choices = [["", "All"], ...values];
  const chip = ([value, text]) =>
    el(
      "a.choice.clip",
      {
        href: linkWith({ [name]: value }),
        title: text,
        "aria-current": value === asked(name) && "true",
        "data-key": `${name}=${value}`,
      },
      text,
    );
  const few = values.length <= MOST_CHOICES && values.map(([, text]) => text).join().length < 70;
  const control = few
    ? choices.map(chip)
    : dropdown(label, choices, asked(name), (value) => navigate({ [name]: value }));
  return el("div.choices", { role: "group", "aria-label": label }, el("span.muted", label), control);
}

function chartBar(chart, rates, metric, focus, levels) {
  return el(
    "div.bar",
    rates.length &&
      segments(
        "y",
        "Show as",
        [VALUE, ...rates].map(({ id, title }) => [id, title]),
        metric.id,
      ),
    segments("scale", "Scale", [
      ["", "Linear"],
      ["log", "Log"],
    ]),
    chartLegend(focus, levels),
    el("div.row.end", chart.zoom),
  );
}

function chartLegend(focus, levels) {
  const entry = (mark, text, when) => when && el("span", el(`i.${mark}`), text);
  return el(
    "div.legend.wide",
    entry(
      "band",
      "noise",
      levels.some(({ low, high }) => high > low),
    ),
    entry("step", "change", focus.series.changes.length),
    entry("upgrade", "toolchain or edit", disturbances(focus).length),
    focus.points.some(({ status }) => status === "failed") && el("span", "× failed"),
  );
}

function historyDownloads(series, lines) {
  const bench = lines
    .filter((line) => line.series.testbed === series.testbed)
    .flatMap((line) => ["--bench", `^${patternOf(fullName(line.series))}$`]);
  return [
    csvButton(
      series.benchmark.name,
      {
        ...seriesColumns((point) => point.series),
        commit: (point) => point.commit.commit,
        date: ({ commit }) => (Number.isFinite(commit.date) ? new Date(commit.date).toISOString() : ""),
        subject: (point) => point.commit.subject,
        ...Object.fromEntries(["value", "low", "high", "status"].map((name) => [name, (point) => point[name]])),
      },
      () => lines.flatMap((line) => line.points),
    ),
    Number.isFinite(series.value) && figureMenu(site.figures[series.number], ...bench, ...onOption(series.testbed)),
  ];
}
