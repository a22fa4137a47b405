// Each series' latest result against its machine's peak bandwidth and peak FLOP/s.

const hasRoofline = (series) =>
  series.health !== "retired" && series.work?.bytes > 0 && series.work.flops > 0 && rooflineShare(series) > 0;
const intensity = ({ work }) => work.flops / work.bytes;
const byteRate = ({ work, value }) => work.bytes / value;
const flopRate = ({ work, value }) => work.flops / value;

function rooflinePage() {
  const machineEnvs = chosenMachineEnvs().filter((machineEnv) => machineEnv.series.some(hasRoofline));
  const machineEnv = machineEnvs.find(({ id }) => id === urlParam("on")) ?? machineEnvs[0];
  if (!machineEnv) {
    const why =
      "It needs each benchmark's bytes and FLOPs and the machine's ceilings, which kernelwatch.measure.benchmark records.";
    return { title: "Roofline", content: [heading("Roofline"), card("", emptyState("No roofline is on record", why))] };
  }
  const series = machineEnv.series.filter(hasRoofline);
  const rows = () => filtered(series);
  const chart = rooflineChart(series, rows);
  const columns = [
    nameColumn((one) => ({ y: boundingRate(one.work).id })),
    { title: "Time", kind: "number wide", key: (one) => one.value, cell: (one) => quantity(one.value, "seconds") },
    { title: "Bandwidth", kind: "number wide", key: byteRate, cell: (one) => quantity(byteRate(one), "B/s") },
    { title: "Arithmetic", kind: "number wide", key: flopRate, cell: (one) => quantity(flopRate(one), "FLOP/s") },
    {
      title: "Bound by",
      key: ({ work }) => boundByMemory(work),
      cell: ({ work }) => el("span.muted", inCache(work) ? "in cache" : boundByMemory(work) ? "memory" : work.dtype),
    },
    { title: "Roofline", kind: "number", key: rooflineShare, cell: (one) => meter(rooflineShare(one)) },
  ];
  const table = dataTable({ label: "Roofline", columns, rows: rows(), sortAs: "sort", empty: nothingMatches });
  const csvColumns = {
    ...SERIES_COLUMNS,
    value: (one) => one.value,
    bytes: ({ work }) => work.bytes,
    flops: ({ work }) => work.flops,
    roofline: rooflineShare,
  };
  const download = csvButton(`${site.project}-roofline`, csvColumns, table.ordered);
  const choices = machineEnvs.map(({ id, label }) => [id, label]);
  const choice = choices.length > 1 && dropdown("Results from", choices, machineEnv.id, (on) => navigate({ on }));
  const tools = el("div.row", choice, download, figureMenu(machineEnv.figure, "--roofline", ...onOption(machineEnv)));
  const line = `The latest results on ${machineEnv.label}, under its measured ceilings. Data that stays in a cache can pass them.`;
  function redraw() {
    table.show(rows());
    chart.draw();
  }
  const content = [heading("Roofline", line, tools), card("", filterBar(series, redraw), chart.node, table)];
  return { title: "Roofline", content, shown: chart.draw };
}

function rooflineChart(all, rows) {
  const nameOf = (series) => contenderOf(series) || site.project;
  const names = sorted([...Map.groupBy(all, nameOf)], ([, members]) => members.length, true)
    .map(([name]) => name)
    .slice(0, MARKERS.length);
  // The ceilings are those measured last: one for memory, and one for each dtype. Several dtypes may share a peak.
  const oldestFirst = sorted(all, (series) => series.runIndex);
  const ofLastRun = all.filter(({ runIndex }) => runIndex === oldestFirst.at(-1).runIndex);
  const [, peakBytes] = extent(ofLastRun.map(({ work }) => work.peakBytes));
  const peakByDtype = new Map(oldestFirst.map(({ work }) => [work.dtype, work.peakFlops]));
  const peaks = Map.groupBy(peakByDtype.keys(), (dtype) => peakByDtype.get(dtype));
  const [unit, factor] = scaleOf(Math.max(...peaks.keys()), "FLOP/s");
  const ridges = [...peaks.keys()].map((peak) => peak / peakBytes);
  const [least, greatest] = extent([...all.map(intensity), ...ridges]);
  const [left, right] = [least / 2, greatest * 4];
  const [bottom, top] = extent([...all.map(flopRate), ...peaks.keys()]);
  const plot = el("div.plot.tall", {
    role: "img",
    "aria-label": "The roofline. The table below holds the same figures.",
  });
  const reading = el("div.commit", el("span.muted.clip", "Point at a mark to read it."));
  const legend = names.map((name, nth) => el("span.reading", lineKey(nth), name));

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
      const y = x.map((one) => Math.min(one * peakBytes, peak) / factor);
      return { x, y, mode: "lines", line: { color: ink, width: 1 }, ...shade, hoverinfo: "skip" };
    });
    const note = (x, y, text) =>
      annotation(text, ink, { x: Math.log10(x), y: Math.log10(y / factor), xanchor: "right" });
    const midway = Math.sqrt(left * Math.min(...ridges));
    const annotations = [
      note(midway, midway * peakBytes, `memory ${quantity(peakBytes, "B/s")}`),
      ...[...ceilingLabels(peaks)].map(([peak, texts]) => note(right, peak, texts.join(" · "))),
    ];
    const logAxis = { type: "log", dtick: 1, exponentformat: "none", fixedrange: true };
    const axis = (text, range) =>
      axisStyle({ ...logAxis, title: { text, font: { size: 11 } }, range: range.map(Math.log10) });
    const layout = {
      annotations,
      hovermode: "closest",
      dragmode: false,
      xaxis: axis("Arithmetic intensity (FLOP/byte)", [left, right]),
      yaxis: axis(unit, [bottom / factor / 3, (3 * top) / factor]),
    };
    if (!(await drawChart(plot, [...marks, ...roofs], layout))) return;
    const seriesAt = ({ points: [{ curveNumber, pointNumber }] }) => groups[curveNumber][pointNumber];
    for (const event of ["plotly_hover", "plotly_click"]) plot.removeAllListeners(event);
    plot.on("plotly_hover", (event) => read(seriesAt(event)));
    plot.on("plotly_click", (event) => {
      if (isTouch()) read(seriesAt(event));
      else location.hash = seriesAddress(seriesAt(event));
    });
  }

  function read(series) {
    const figures = [
      quantity(flopRate(series), "FLOP/s"),
      quantity(byteRate(series), "B/s"),
      `${share(rooflineShare(series))} of the roofline`,
    ];
    fill(reading, el("b.clip", seriesLink(series)), el("span.muted.clip", joined(figures)));
  }

  return { node: el("div", el("div.readout", reading, el("div.readings", legend)), el("div.frame", plot)), draw };
}

/** The texts by height. Ceilings that lie close together share one label, at the highest of them. */
function ceilingLabels(peaks) {
  const labels = new Map();
  for (const [peak, dtypes] of sorted([...peaks], ([height]) => height, true)) {
    const at = [...labels.keys()].find((height) => height < 1.6 * peak) ?? peak;
    const text = `${dtypes.join(", ")} ${quantity(peak, "FLOP/s")}`;
    labels.set(at, [...(labels.get(at) ?? []), text]);
  }
  return labels;
}
