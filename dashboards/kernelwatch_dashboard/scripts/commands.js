// Commands to copy, and the options that make them work on this site's results.

import { el, fill, icon } from "./dom.js";
import { patternOf, shell } from "./format.js";
import { site } from "./model.js";
import { fullName } from "./series.js";
import { menu } from "./widgets.js";

export function command(...words) {
  const code = el("code", shell(...words));
  async function copy() {
    getSelection().selectAllChildren(code);
    // Without a clipboard, as over plain HTTP, the selection is left to be copied by hand.
    await navigator.clipboard?.writeText(code.textContent).then(
      () => fill(button, icon("check")),
      () => {},
    );
  }
  const button = el("button", { onclick: copy, "aria-label": "Copy the command" }, icon("copy"));
  return el("div.command", code, button);
}

/** A kernelwatch command that reads the results of this page. */
export const historyCommand = (name, ...options) => command("kernelwatch", name, ...site.arguments, ...options);

/** A table's commits need not be git's, so its pages offer no gate. */
export const gateCommand = (base, head) =>
  site.kind !== "table" && command("kernelwatch", "gate", base.id, head.id, ...site.commandArguments);

/** The command that adds these commits to the results. None adds to a table. */
export function measureCommand(range) {
  if (site.kind === "table") return undefined;
  if (site.kind === "asv") return command("asv", "run", range);
  return command("kernelwatch", "record", range, ...site.commandArguments);
}

/** A `--bench` option for just this series. */
export const benchOption = (series) => ["--bench", `^${patternOf(fullName(series))}$`];
export const onOption = (machineEnv) => (site.machineEnvs.length > 1 ? ["--on", machineEnv.id] : []);

/** Offers a matplotlib figure: the files, if the site has them, and the command that draws it. */
export function figureMenu(path, ...options) {
  const file = (suffix) =>
    el("a.button", { href: `${path}.${suffix}`, download: true }, icon("download"), suffix.toUpperCase());
  return menu(
    [icon("image"), "Figure"],
    el("h3", "A figure to paste elsewhere"),
    path && el("div.row", file("svg"), file("png")),
    el("p.muted", `${path ? "Or draw" : "Draw"} it with matplotlib, as SVG, PNG or PDF:`),
    historyCommand("plot", ...options, "--out", "figure.png"),
  );
}
