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

/** The zoomed range, with its open ends at those of `everything`. */
export function zoomedSpan(everything) {
  const [from, to] = zoomedRange();
  const first = Number.isFinite(from) ? from : Math.min(everything[0], to);
  return [first, Number.isFinite(to) ? to : Math.max(everything[1], first)];
}

/** The parameters for a span. An end that reaches that of `everything` stays open, and so takes in later results. */
export function zoomParams(span, everything) {
  const clamped = span.map((x) => Math.max(everything[0], Math.min(everything[1], Math.round(x))));
  const [from, to] = clamped.map((index, end) => (index === everything[end] ? "" : site.commits[index].id));
  return { from, to };
}
