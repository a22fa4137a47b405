// The commits that the parameters `from` and `to` zoom in on. Commits are given by their index.

import { sorted } from "./lists.js";
import { findCommit, site } from "./model.js";
import { urlParam } from "./route.js";

/** The first and the last. An end that the address leaves open is infinite. */
export function zoomedRange() {
  const [from, to] = ["from", "to"].map((name) => findCommit(urlParam(name))?.index);
  return sorted([from ?? -Infinity, to ?? Infinity], Number);
}

export const isWithin = (index, [first, last]) => index >= first && index <= last;

/** The zoomed range. An open end lies at that of `everything`, or at the history's if the range is beyond it. */
export function zoomedSpan([first, last]) {
  const [from, to] = zoomedRange();
  const open = [to < first ? 0 : first, from > last ? site.commits.length - 1 : last];
  return [from, to].map((index, end) => (Number.isFinite(index) ? index : open[end]));
}

/** The parameters for a span. An end that reaches that of `everything` stays open, and so takes in later results. */
export function zoomParams(span, everything) {
  const clamped = span.map((x) => Math.max(everything[0], Math.min(everything[1], Math.round(x))));
  const [from, to] = clamped.map((index, end) => (index === everything[end] ? "" : site.commits[index].id));
  return { from, to };
}
