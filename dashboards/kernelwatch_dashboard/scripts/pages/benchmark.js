// One benchmark: the history of the series that the address picks, and all that is known of the one in focus.

const MOST_CHOICES = 8;

async function benchmarkPage() {
  const benchmark = site.benchmarks.find(({ name }) => name === urlParam("name"));
  if (!benchmark) return errorPage("There is no such benchmark", `Nothing here is named ${urlParam("name")}.`);
  const suiteAddress = linkTo("", { suite: benchmark.suite, go: "benchmarks" });
  const nameInSuite = benchmark.name.replace(/^[^.]*\.(?=.)/, "");
  const top = (...beside) => underCrumb(suiteAddress, benchmark.suite, heading(breakable(nameInSuite), ...beside));
  const offered = benchmark.series.filter((series) => onMachine(urlParam("machine"))(series.machineEnv));
  const picked = pickedSeries(offered);
  if (!picked.length) {
    const href = linkTo("benchmark", { name: benchmark.name, machine: "" });
    const showAll = el("a.link", { href }, "Show all of its series");
    const nothing = emptyState("No series matches", "This combination was never run here.", showAll);
    return { title: benchmark.name, content: [top(), card("", pickers(benchmark, offered), nothing)] };
  }

  const series = picked.find((one) => contenderOf(one) === urlParam("focus") && urlParam("focus")) ?? picked[0];
  const drawn = distinct([series, ...picked.filter(({ health }) => health !== "skipped")]).slice(0, MARKERS.length);
  const [data, ...histories] = await Promise.all([loadBenchmarkData(series), ...drawn.map(loadHistory)]);
  const rates = RATES.filter((rate) => series.work?.[rate.id] > 0);
  const metric = rates.find(({ id }) => id === urlParam("y")) ?? VALUE;
  const lineOf = (one) => {
    const points = histories[drawn.indexOf(one)];
    return { series: one, points: metric === VALUE ? points : ofLatestVersion(points), label: lineLabel(one, picked) };
  };
  const lines = picked.filter((one) => drawn.includes(one)).map(lineOf);
  const focus = lines.find((line) => line.series === series);
  const segments = data.segments.filter(({ last }) => last >= focus.points[0].commit.index);
  const hasHistory = distinct(histories.flat().map(({ commit }) => commit)).length > 1;
  const chart =
    hasHistory && historyChart({ lines, focus, segments, metric, logarithmic: urlParam("scale") === "log" });
  const plot = hasHistory
    ? [chart.node, chartBar(chart, rates, metric, focus, segments)]
    : el("p.note", "This has been run at one commit. Its history is drawn here from the second on.");
  return {
    title: benchmark.name,
    content: [
      top(joined([parametersText(series), series.machineEnv.label]), el("div.row", historyDownloads(series, lines))),
      el("div.stats", seriesStats(series)),
      card("", pickers(benchmark, offered), plot),
      seriesChangesCard(series, data),
      siblingsCard(series, picked, lines),
      kernelsCard(data.kernels),
      aboutCard(series, data.code),
    ],
    shown: chart.draw,
  };
}

/** Those with results first, and the project's own before its controls. */
function pickedSeries(offered) {
  const fixed = [...currentRoute().query].filter(([name]) => /^p\d+$/.test(name));
  const matches = ({ machineEnv, reprs }) =>
    [machineEnv.id, ""].includes(urlParam("on")) && fixed.every(([name, repr]) => reprs[name.slice(1)] === repr);
  return sortedBy(
    offered.filter(matches),
    (series) => Number.isNaN(series.value),
    (series) => series.health === "retired",
    (series) => series.isControl,
    (series) => site.machineEnvs.indexOf(series.machineEnv),
  );
}

/** The recorded bytes and FLOPs are the latest version's. An older version may have done other work. */
function ofLatestVersion(points) {
  const version = measured(points).at(-1)?.version;
  return points.filter((point) => point.version === version);
}

/** What tells a series from the others on show. */
function lineLabel(series, all) {
  const where = all.some((other) => other.machineEnv !== series.machineEnv) && series.machineEnv.label;
  return [parametersText(series, variesIn(all)), where].filter(Boolean).join(", ") || contenderOf(series);
}

/** A picker for the machine, and for each parameter that has more than one value. */
function pickers(benchmark, offered) {
  const machines = distinct(offered.map(({ machineEnv }) => machineEnv)).map(({ id, label }) => [id, label]);
  const all = [picker("on", "machine", machines)];
  const axisCount = Math.max(0, ...distinct(offered.map(({ reprs }) => reprs.length)));
  for (let axis = 0; axis < axisCount; axis++) {
    const reprs = distinct(offered.map((series) => series.reprs[axis])).filter((repr) => repr !== undefined);
    const values = reprs.map((repr) => [repr, unquoted(repr)]);
    all.push(picker(`p${axis}`, axisName(benchmark, axis), values));
  }
  return all.some(Boolean) && el("div.bar.pickers", all);
}

function picker(name, label, values) {
  if (values.length < 2) return "";
  const choices = [["", "All"], ...values];
  const chip = ([value, title]) =>
    el("a.choice.clip", { ...choiceAttributes(name, value, urlParam(name)), title }, title);
  const fitsOneLine = values.length <= MOST_CHOICES && values.map(([, text]) => text).join().length < 70;
  const choose = (value) => navigate({ [name]: value });
  const input = fitsOneLine ? choices.map(chip) : dropdown(label, choices, urlParam(name), choose);
  return el("div.choices", { role: "group", "aria-label": label }, el("span.muted", label), input);
}

function chartBar(chart, rates, metric, focus, segments) {
  const metrics = [VALUE, ...rates].map(({ id, title }) => [id, title]);
  return el(
    "div.bar",
    rates.length && tabs("y", "Show as", metrics, metric.id),
    tabs("scale", "Scale", [
      ["", "Linear"],
      ["log", "Log"],
    ]),
    chartLegend(focus, segments),
    el("div.row.end", chart.zoom),
  );
}

function chartLegend(focus, segments) {
  const entry = (mark, text) => el("span", el(`i.${mark}`), text);
  return el(
    "div.legend.wide",
    segments.some(({ low, high }) => high > low) && entry("band", "noise"),
    focus.series.changes.length && entry("step", "change"),
    setupChanges(focus).length && entry("upgrade", "toolchain or edit"),
    focus.points.some(({ status }) => status === "failed") && el("span", "× failed"),
  );
}

function historyDownloads(series, lines) {
  const onSameMachine = lines.map((line) => line.series).filter((one) => one.machineEnv === series.machineEnv);
  const bench = onSameMachine.flatMap(benchOption);
  const columns = {
    ...SERIES_COLUMNS,
    commit: (point) => point.commit.commit,
    date: ({ commit }) => (Number.isFinite(commit.date) ? new Date(commit.date).toISOString() : ""),
    subject: (point) => point.commit.subject,
    ...fieldColumns("value", "low", "high", "status"),
  };
  return [
    csvButton(series.benchmark.name, columns, () => lines.flatMap((line) => line.points)),
    Number.isFinite(series.value) && figureMenu(site.figures[series.number], ...bench, ...onOption(series.machineEnv)),
  ];
}
