// Each series' latest result against what its machine can stream and multiply.
"use strict";

const hasRoofline = (series) =>
  series.health !== "retired" && series.work?.bytes > 0 && series.work.flops > 0 && rooflineShare(series) > 0;
const intensity = ({ work }) => work.flops / work.bytes;
const flopRate = ({ work, value }) => work.flops / value;

function rooflinePage() {
  const testbeds = chosenTestbeds().filter((testbed) => testbed.series.some(hasRoofline));
  const testbed = testbeds.find(({ id }) => id === asked("on")) ?? testbeds[0];
  if (!testbed) {
    const why =
      "It needs each benchmark's bytes and FLOPs and the machine's ceilings, which kernelwatch.measure.benchmark records.";
    return { title: "Roofline", content: [heading("Roofline"), card("", emptyState("No roofline is on record", why))] };
  }
  const series = testbed.series.filter(hasRoofline);
  const rows = () => filtered(series, (one) => one);
  const chart = rooflineChart(series, rows);
  const columns = [
    nameColumn(
      (one) => one,
      (one) => ({ y: boundByMemory(one.work) ? "bytes" : "flops" }),
    ),
    { title: "Time", kind: "number wide", key: (one) => one.value, cell: (one) => quantity(one.value, "seconds") },
    {
      title: "Bandwidth",
      kind: "number wide",
      key: (one) => one.work.bytes / one.value,
      cell: (one) => quantity(one.work.bytes / one.value, "B/s"),
    },
    { title: "Arithmetic", kind: "number wide", key: flopRate, cell: (one) => quantity(flopRate(one), "FLOP/s") },
    {
      title: "Bound by",
      key: ({ work }) => boundByMemory(work),
      cell: ({ work }) => el("span.muted", inCache(work) ? "in cache" : boundByMemory(work) ? "memory" : work.dtype),
    },
    { title: "Roofline", kind: "number", key: rooflineShare, cell: (one) => meter(rooflineShare(one)) },
  ];
  const table = dataTable({ label: "Roofline", columns, rows: rows(), sortAs: "sort", empty: nothingMatches });
  const download = csvButton(
    `${site.project}-roofline`,
    {
      ...seriesColumns((one) => one),
      value: (one) => one.value,
      bytes: ({ work }) => work.bytes,
      flops: ({ work }) => work.flops,
      roofline: rooflineShare,
    },
    table.ordered,
  );
  const choice =
    testbeds.length > 1 &&
    dropdown(
      "Results from",
      testbeds.map(({ id, label }) => [id, label]),
      testbed.id,
      (on) => navigate({ on }),
    );
  const line = `The latest results on ${testbed.label}, under its measured ceilings. Data that stays in a cache can pass them.`;
  return {
    title: "Roofline",
    content: [
      heading(
        "Roofline",
        line,
        el("div.row", choice, download, figureMenu(testbed.figure, "--roofline", ...onOption(testbed))),
      ),
      card(
        "",
        filterBar(series, () => (table.show(rows()), chart.draw())),
        chart.node,
        table,
      ),
    ],
    shown: chart.draw,
  };
}

function rooflineChart(all, rows) {
  const nameOf = (series) => contenderOf(series) || site.project;
  const names = sorted([...grouped(all, nameOf)], ([, members]) => members.length, true)
    .map(([name]) => name)
    .slice(0, MARKERS.length);
  const latest = sorted(all, (series) => series.turn);
  const [, peakBytes] = extent(
    latest.filter(({ turn }) => turn === latest.at(-1).turn).map(({ work }) => work.peakBytes),
  );
  const peaks = grouped([...new Map(latest.map(({ work }) => [work.dtype, work.peakFlops]))], ([, peak]) => peak);
  const [factor, unit] = scaleOf(Math.max(...peaks.keys()), "FLOP/s");
  const ridges = [...peaks.keys()].map((peak) => peak / peakBytes);
  const [left, right] = extent([...all.map(intensity), ...ridges]).map((end, side) => end * (side ? 4 : 0.5));
  const [bottom, top] = extent([...all.map(flopRate), ...peaks.keys()]);
  const plot = el("div.plot.tall", {
    role: "img",
    "aria-label": "The roofline. The table below holds the same figures.",
  });
  const reading = el("div.commit", el("span.muted.clip", "Point at a mark to read it."));
  const keys = el(
    "div.readings",
    names.map((name, nth) => el("span.reading", lineKey(nth), name)),
  );

  async function draw() {
    const groups = names.map((name) => rows().filter((series) => nameOf(series) === name));
    const ink = colour("ink");
    const marks = groups.map((members, nth) => ({
      x: members.map(intensity),
      y: members.map((series) => flopRate(series) / factor),
      mode: "markers",
      marker: { symbol: MARKERS[nth][0], size: 8, color: colour(`line${nth}`, 0.8) },
      zorder: -nth,
      hoverinfo: "none",
    }));
    const shade = { fill: "tozeroy", fillcolor: colour("accent", 0.06 / peaks.size), zorder: -MARKERS.length };
    const roofs = [...peaks.keys()].map((peak) => {
      const x = [left, peak / peakBytes, right];
      return {
        x,
        y: x.map((one) => Math.min(one * peakBytes, peak) / factor),
        mode: "lines",
        line: { color: ink, width: 1 },
        ...shade,
        hoverinfo: "skip",
      };
    });
    const note = (x, y, text) => ({
      x: Math.log10(x),
      y: Math.log10(y / factor),
      text: plain(text),
      showarrow: false,
      xanchor: "right",
      yanchor: "bottom",
      font: { color: ink },
    });
    const slope = Math.sqrt(left * Math.min(...ridges));
    const annotations = [
      note(slope, slope * peakBytes, `memory ${quantity(peakBytes, "B/s")}`),
      ...[...ceilingLabels(peaks)].map(([peak, texts]) => note(right, peak, texts.join(" · "))),
    ];
    const axis = (title, own) =>
      axisStyle({
        type: "log",
        dtick: 1,
        exponentformat: "none",
        fixedrange: true,
        title: { text: title, font: { size: 11 } },
        ...own,
      });
    const layout = {
      annotations,
      hovermode: "closest",
      dragmode: false,
      xaxis: axis("Operations a byte", { range: [left, right].map(Math.log10) }),
      yaxis: axis(unit, { range: [Math.log10(bottom / factor / 3), Math.log10((3 * top) / factor)] }),
    };
    if (!(await drawChart(plot, [...marks, ...roofs], layout))) return;
    const seriesAt = ({ points: [{ curveNumber, pointNumber }] }) => groups[curveNumber][pointNumber];
    for (const event of ["plotly_hover", "plotly_click"]) plot.removeAllListeners(event);
    plot.on("plotly_hover", (event) => read(seriesAt(event)));
    plot.on("plotly_click", (event) =>
      isTouch() ? read(seriesAt(event)) : (location.hash = seriesAddress(seriesAt(event))),
    );
  }

  function read(series) {
    const figures = [
      quantity(flopRate(series), "FLOP/s"),
      quantity(series.work.bytes / series.value, "B/s"),
      `${share(rooflineShare(series))} of the roofline`,
    ];
    fill(reading, el("b.clip", seriesLink(series)), el("span.muted.clip", joined(figures)));
  }

  return { node: el("div", el("div.readout", reading, keys), el("div.frame", plot)), draw };
}

/** By height. Ceilings that lie too close for a label each share that of the highest. */
function ceilingLabels(peaks) {
  const labels = new Map();
  for (const [peak, dtypes] of sorted([...peaks], ([height]) => height, true)) {
    const at = [...labels.keys()].find((height) => height < 1.6 * peak) ?? peak;
    const text = `${dtypes.map(([dtype]) => dtype).join(", ")} ${quantity(peak, "FLOP/s")}`;
    labels.set(at, [...(labels.get(at) ?? []), text]);
  }
  return labels;
}
