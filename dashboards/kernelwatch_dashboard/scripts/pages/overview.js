// What regressed, how each suite is trending, what is broken, and every series.
"use strict";

function overviewPage() {
  const series = chosenSeries();
  const events = chosenEvents();
  const open = events.filter(isOpen);
  const [inCode, elsewhere] = [true, false].map((wanted) =>
    open.filter(({ source }) => (source === "code") === wanted),
  );
  const settled = sorted(
    events.filter((event) => !isOpen(event) && event.source === "code"),
    (event) => event.place,
    true,
  );
  const commits = sorted(distinct(chosenTestbeds().flatMap((testbed) => testbed.commits)), (commit) => commit.place);
  const seeAll = (show, count) =>
    el("a.link.end", { href: linkTo("changes", { show }) }, count > 3 ? `See all ${whole(count)}` : "Details");
  const young = commits.length === 1;
  return {
    title: "Overview",
    content: [
      verdictHeading(inCode, series, commits),
      el("div.stats", overviewStats(series, events, commits)),
      young && firstSteps(),
      inCode.length && card(["Open regressions", seeAll("", inCode.length)], eventList(inCode.slice(0, 5))),
      elsewhere.length &&
        card(["Slower, but not from the code", seeAll("outside", elsewhere.length)], eventList(elsewhere.slice(0, 2))),
      !inCode.length &&
        settled.length &&
        card(["Recent changes", seeAll("all", events.length)], eventList(settled.slice(0, 3))),
      !young && suitesCard(series),
      attentionCard(series),
      seriesCard(series, young),
    ],
  };
}

function verdictHeading(regressions, series, commits) {
  const latest = commits.at(-1);
  const machines = distinct(chosenTestbeds().map(({ machine }) => machine));
  const where = machines.length > 1 ? counted(machines.length, "machine") : machines[0];
  const line = el("span.clamp", joined([where, ["up to ", commitLink(latest)], day(latest.date), latest.subject]));
  if (commits.length === 1) return heading("The first results are in", line);
  // What fails cannot show a regression, so it earns no tick.
  const failing = series.filter((one) => !one.peer && one.health === "failing").length;
  const [tone, symbol, title] = regressions.length
    ? ["bad", "alert", counted(regressions.length, "open regression")]
    : failing
      ? ["warn", "alert", `No open regressions, but ${counted(failing, "series fails", "series fail")}`]
      : ["good", "check", "No open regressions"];
  return el(`div.${tone}`, heading([icon(symbol), title], line));
}

function overviewStats(series, events, commits) {
  const own = series.filter((one) => !one.peer && isActive(one));
  const count = (health) => own.filter((one) => one.health === health).length;
  const slowed = series.filter(hasRegressed).length;
  const gains = events.filter(({ state, source }) => state === "improved" && source === "code").length;
  const view = (show) => linkTo("", { show, go: "benchmarks" });
  return [
    stat({
      label: "Series",
      value: whole(own.length),
      note: `over ${counted(commits.length, "commit")}`,
      href: view(""),
    }),
    commits.length > 1 &&
      stat({
        label: "Regressed",
        value: whole(slowed),
        note: "series, still slower",
        tone: slowed ? "bad" : "",
        href: view("regressed"),
      }),
    commits.length > 1 &&
      stat({
        label: "Improvements",
        value: whole(gains),
        note: "made by commits",
        href: linkTo("changes", { show: "improved" }),
      }),
    stat({
      label: "Failing",
      value: whole(count("failing")),
      note: `and ${whole(count("stale"))} stale`,
      tone: count("failing") ? "bad" : "",
      href: view("attention"),
    }),
    peerNames(series).map((name) => peerStat(own, name)),
  ];
}

/** Each case counts once, by its first contender. As in `kernelwatch show`, only kernel times count. */
function peerStat(own, name) {
  const cases = own.filter(
    (one) => one.benchmark.unit === "seconds" && contenders(one).find((other) => !other.peer) === one,
  );
  const speeds = cases.map((one) => speedOver(one, name)).filter((speed) => speed > 0 && Number.isFinite(speed));
  const href = linkTo("", { sort: `-vs ${name.toLowerCase()}`, go: "benchmarks" });
  return (
    speeds.length &&
    stat({
      label: `Speed over ${name}`,
      value: times(geometricMean(speeds)),
      note: `geometric mean of ${whole(speeds.length)}`,
      href,
    })
  );
}

function firstSteps() {
  return card(
    "",
    el(
      "div.body.steps",
      el(
        "div",
        el("h2", "One commit has nothing to be compared with"),
        el(
          "p.muted",
          "Measure some of its ancestors and build this site again, and trends and regressions appear here.",
        ),
      ),
      el("div.stack", command("asv", "run", "HEAD~10..HEAD"), command("kernelwatch", "dashboard")),
    ),
  );
}

function suitesCard(series) {
  const members = grouped(
    series.filter((one) => !one.peer && isActive(one)),
    (one) => one.benchmark.suite,
  );
  const trends = site.trends.filter(
    ({ machine, suite, measured }) => machine === asked("machine") && members.has(suite) && measured.length > 1,
  );
  const tiles = sorted(
    sorted(trends, (trend) => trend.suite),
    (trend) => trend.found.at(-1),
    true,
  ).map((trend) => suiteTile(trend, members.get(trend.suite)));
  const grid = el("div.suites", tiles.slice(0, 12));
  const more = el(
    "button.more",
    { onclick: () => (fill(grid, tiles), more.remove()) },
    `Show all ${whole(tiles.length)}`,
  );
  const note = el("span.muted", "Geometric means, as measured (faint) and by the changes found. Up is worse.");
  return tiles.length && card(["Suites", note], grid, tiles.length > 12 && more);
}

function suiteTile({ suite, first, last, measured, found }, members) {
  const [low, high] = extent([...measured, ...found]);
  const heights = (line) => Array.from(line, (cost) => 0.5 + (cost - (low + high) / 2) / Math.max(high - low, 0.1));
  const net = found.at(-1);
  const direction = Math.abs(net) < 0.005 ? "" : net > 0 ? "slower" : "faster";
  return el(
    "a.suite",
    { href: linkTo("", { suite, go: "benchmarks" }) },
    el(
      "div",
      el("b.clip", { title: suite }, suite),
      net ? delta(Math.exp(net), direction) : el("span.muted", "steady"),
    ),
    miniature(TONES[direction] ?? "", `Trend of ${suite}`, heights(measured), heights(found)),
    el("small.muted", `${counted(members.length, "series", "series")} · ${counted(last - first + 1, "commit")}`),
  );
}

/** Failing and stale series by benchmark, silent machines, and files that could not be read. */
function attentionCard(series) {
  const commitOf = (place) => [
    commitLink(site.commits[place]),
    " ",
    el("span.muted.wide", day(site.commits[place].date)),
  ];
  const unwell = series.filter((one) => isUnwell(one) && one.testbed.health === "ok");
  const benchmarks = [...grouped(unwell, (one) => `${one.health} ${one.benchmark.name}`).values()].map((members) => {
    const { health, benchmark, since } = most(members, (one) => -one.since);
    const name = el(
      "a",
      { href: linkTo("benchmark", { name: benchmark.name }) },
      breakable(benchmark.name),
      " ",
      el("span.params", `${whole(members.length)} series`),
    );
    return { health, what: members.length > 1 ? name : seriesLink(members[0]), when: commitOf(since) };
  });
  const machines = chosenTestbeds()
    .filter(({ health }) => health === "stale")
    .map((testbed) => ({
      health: "stale",
      what: [el("b", testbed.machine), " ", el("span.params", `${testbed.env} has stopped reporting`)],
      when: commitOf(testbed.places.at(-1)),
    }));
  const files = site.problems.map(([path, reason]) => ({
    health: "unread",
    what: [el("b", path), " ", el("span.params", reason)],
  }));
  const rows = [...sorted(benchmarks, (row) => row.health), ...machines, ...files];
  const columns = [
    { title: "State", cell: (row) => healthBadge(row.health) },
    { title: "What", kind: "name", cell: (row) => row.what },
    { title: "Since", cell: (row) => row.when },
  ];
  return rows.length && card("Needs attention", dataTable({ label: "Needs attention", columns, rows, first: 5 }));
}
