// Tables to download.

import { el, icon } from "./dom.js";
import { seriesOf } from "./series.js";

const PLAIN_NUMBER = /^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$/;
const FORMULA = /^([\t\r\n]|\s*[-+=@])/;

function csvCell(value) {
  if (typeof value === "number") return Number.isNaN(value) ? "" : String(shortest(value));
  let text = String(value ?? "");
  // A spreadsheet would run such text as a formula.
  if (FORMULA.test(text) && !PLAIN_NUMBER.test(text)) text = `'${text}`;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Without the digits that single precision does not hold. */
const shortest = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(7)));

/** `columns` maps each title to a function of a row. `rows` is called at the click, so the filters apply. */
export function csvButton(name, columns, rows) {
  async function download() {
    const cellsOf = (row) => Object.values(columns).map((cell) => cell(row));
    const lines = [Object.keys(columns), ...(await rows()).map(cellsOf)];
    const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    el("a", { href, download: `${name.replace(/[^\w.-]+/g, "_")}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return el("button.button", { onclick: download, title: "Download as CSV" }, icon("download"), "CSV");
}

/** Columns that each hold the row's field of the same name. */
export const fieldColumns = (...names) => Object.fromEntries(names.map((name) => [name, (row) => row[name]]));

/** The columns that name a series, as `kernelwatch export` has them. */
export const SERIES_COLUMNS = {
  machine: (row) => seriesOf(row).machineEnv.machine,
  env: (row) => seriesOf(row).machineEnv.env,
  benchmark: (row) => seriesOf(row).benchmark.name,
  params: (row) => seriesOf(row).reprs.join(", "),
  unit: (row) => seriesOf(row).benchmark.unit,
};
