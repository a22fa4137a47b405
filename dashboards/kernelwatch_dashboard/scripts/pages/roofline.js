// Each series' latest result against its machine's peak bandwidth and peak FLOP/s.

import { figureMenu, onOption } from "../commands.js";
import { csvButton, SERIES_COLUMNS } from "../csv.js";
import { el } from "../dom.js";
import { filterBar, filtered, nothingMatches } from "../filters.js";
import { quantity } from "../format.js";
import { sorted } from "../lists.js";
import { boundingRate, RATES } from "../metrics.js";
import { chosenMachineEnvs, rooflineShare, site } from "../model.js";
import { rooflineChart } from "../roofline_chart.js";
import { navigate, urlParam } from "../route.js";
import { latestText, nameColumns } from "../series.js";
import { statusBadge } from "../status.js";
import { dataTable } from "../table.js";
import { card, dropdown, emptyState, heading, meter } from "../widgets.js";

function boundText({ work }) {
  if (work.inCache) return "in cache";
  return work.boundByMemory ? "memory" : work.dtype;
}

export function rooflinePage() {
  const machineEnvs = chosenMachineEnvs().filter(({ roofline }) => roofline);
  const machineEnv = machineEnvs.find(({ id }) => id === urlParam("on")) ?? machineEnvs[0];
  if (!machineEnv) {
    const why =
      "It needs each benchmark's bytes and FLOPs and the machine's ceilings, which kernelwatch.measure.benchmark records.";
    return { title: "Roofline", content: [heading("Roofline"), card("", emptyState("No roofline is on record", why))] };
  }
  const placed = machineEnv.series.filter(({ work }) => work?.onRoofline);
  const series = sorted(placed, (one) => (one.fails ? -Infinity : one.work.share));
  const rows = () => filtered(series);
  const chart = rooflineChart(machineEnv.roofline, series, rows);
  const state = (one) => statusBadge(one.health);
  const rateColumn = ({ title, unit, latest }) => ({
    title,
    kind: "number wide",
    key: ({ work }) => work[latest],
    cell: ({ work }) => quantity(work[latest], unit),
  });
  const columns = [
    ...nameColumns({ options: (one) => ({ y: boundingRate(one.work).id }), state, severalPlaces: false }),
    { title: "Time", kind: "number wide", key: (one) => one.value, cell: latestText },
    ...RATES.map(rateColumn),
    { title: "Bound by", key: ({ work }) => work.boundByMemory, cell: (one) => el("span.muted", boundText(one)) },
    { title: "Roofline", kind: "number", key: rooflineShare, cell: (one) => meter(rooflineShare(one)) },
    { title: "State", kind: "wide", when: series.some(state), cell: state },
  ];
  const table = dataTable({ label: "Roofline", columns, rows, empty: nothingMatches });
  const csvColumns = {
    ...SERIES_COLUMNS,
    value: (one) => one.value,
    bytes: ({ work }) => work.bytes,
    flops: ({ work }) => work.flops,
    roofline: rooflineShare,
    health: (one) => one.health,
  };
  const download = csvButton(`${site.project}-roofline`, csvColumns, table.ordered);
  const choices = machineEnvs.map(({ id, label }) => [id, label]);
  const choice = choices.length > 1 && dropdown("Results from", choices, machineEnv.id, (on) => navigate({ on }));
  const figure = machineEnv.figure && figureMenu(machineEnv.figure, "--roofline", ...onOption(machineEnv));
  const tools = el("div.row", choice, download, figure);
  const line = `The latest results on ${machineEnv.label}, under its measured ceilings. Data that stays in a cache can pass them.`;
  const content = [heading("Roofline", line, tools), card("", filterBar(series), chart.node, table)];
  return { title: "Roofline", content, shown: chart.draw };
}
