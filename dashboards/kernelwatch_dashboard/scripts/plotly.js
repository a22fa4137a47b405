// Plotly, loaded when the first chart needs it. It reads markup in its labels, so all text must be escaped.

import { loadScript } from "./chunks.js";
import { el } from "./dom.js";

export const MARKERS = [
  ["circle", "●"],
  ["square", "■"],
  ["diamond", "◆"],
  ["triangle-up", "▲"],
  ["circle-open", "○"],
  ["square-open", "□"],
  ["diamond-open", "◇"],
  ["triangle-up-open", "△"],
];
let plotlyLoading;

export const escapeMarkup = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** The legend's symbol for the nth line of a chart. */
export const lineKey = (nth) =>
  el("span.key", { style: { color: `var(--line${nth})` }, "aria-hidden": "true" }, MARKERS[nth][1]);

/** The value of a CSS colour variable in the current theme. */
export function colour(name, opacity = 1) {
  const probe = document.body.appendChild(el("i", { style: { color: `var(--${name})` } }));
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red},${green},${blue},${opacity})`;
}

export function axisStyle(own) {
  const colours = { gridcolor: colour("rule"), linecolor: colour("edge") };
  return { ...colours, zeroline: false, automargin: true, ticklabelstandoff: 6, ...own };
}

/** A label that stands above its position. */
export function annotation(text, color, position) {
  return { text: escapeMarkup(text), font: { color }, showarrow: false, yanchor: "bottom", ...position };
}

export const isTouch = () => matchMedia("(pointer: coarse)").matches;

export async function drawChart(node, traces, layout) {
  plotlyLoading ??= loadScript(document.documentElement.dataset.plotly);
  await plotlyLoading;
  if (!node.isConnected) return false;
  const style = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    margin: { t: 24, r: 20, b: 44, l: 56 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    // A finger on the chart scrolls the page; the buttons zoom.
    dragmode: isTouch() ? false : "zoom",
  };
  const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
  await window.Plotly.react(node, traces, { ...style, ...layout }, config);
  return true;
}

export function clearCharts() {
  for (const node of document.querySelectorAll(".js-plotly-plot")) window.Plotly.purge(node);
}
