// Plotly, loaded when the first chart needs it. It reads markup in its labels, so all text passes through `plain`.
"use strict";

const MARKERS = [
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

const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** The key to the nth line of a chart. */
const lineKey = (nth) =>
  el("span.key", { style: { color: `var(--line${nth})` }, "aria-hidden": "true" }, MARKERS[nth][1]);

/** A colour of the styles, as the present theme has it. */
function colour(name, opacity = 1) {
  const probe = document.body.appendChild(el("i", { style: { color: `var(--${name})` } }));
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red},${green},${blue},${opacity})`;
}

function axisStyle(own) {
  const rule = colour("rule");
  return {
    gridcolor: rule,
    linecolor: colour("edge"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 6,
    ...own,
  };
}

const isTouch = () => matchMedia("(pointer: coarse)").matches;

async function drawChart(node, traces, layout) {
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
  await Plotly.react(
    node,
    traces,
    { ...style, ...layout },
    { displayModeBar: false, responsive: true, showTips: false, doubleClick: false },
  );
  return true;
}

function clearCharts() {
  for (const node of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(node);
}
