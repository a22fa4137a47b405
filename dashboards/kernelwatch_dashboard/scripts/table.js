// Sortable tables, and lists that draw only as many rows as the reader has asked for.

import { el } from "./dom.js";
import { integer } from "./format.js";
import { sorted } from "./lists.js";
import { live, replaceParams, urlParam } from "./route.js";

const FIRST_ROWS = 50;

/** How many rows the parameter `name` asks for. */
export const rowLimit = (name, first = FIRST_ROWS) => Math.max(first, Number.parseInt(urlParam(name), 10) || 0);

/** Raises the parameter `name`, and moves the focus to the first new one of `items()`. */
export function moreButton(name, limit, total, items) {
  function showMore() {
    replaceParams({ [name]: limit + Math.max(FIRST_ROWS, limit) });
    items()[limit]?.querySelector("a, button")?.focus({ preventScroll: true });
  }
  const count = el("span.muted", `${integer(limit)} of ${integer(total)}`);
  return total > limit && el("button.more", { onclick: showMore }, "Show more", count);
}

/**
 * Each column has a `title` and a `cell(row)`. It may have a `key(row)` to sort by, a `hint`, a `kind` for the CSS
 * ("name", "number", and "wide" to leave it out on a phone), and `when: false` to leave it out.
 * `rows()` gives the rows that the address asks for. The parameter `sort` names a column, by its `id` or else its title,
 * and `rows` says how many are drawn. On a page with several tables, a `suffix` tells their parameters apart.
 */
export function dataTable({ label, columns, rows, suffix = "", first, empty, current }) {
  const [sortName, limitName] = [`sort${suffix}`, `rows${suffix}`];
  const shown = columns.filter((column) => column.when ?? true);
  const idOf = (column) => column.id ?? column.title.toLowerCase();
  const root = el("div.table");

  function sortBy(column) {
    const [up, down] = [idOf(column), `-${idOf(column)}`];
    // Each click takes the next of these orders.
    const cycle = column.kind?.includes("number") ? [down, up, ""] : [up, down, ""];
    replaceParams({ [sortName]: cycle[(cycle.indexOf(urlParam(sortName)) + 1) % cycle.length] });
  }

  function headerCell(column) {
    const sort = { [idOf(column)]: "ascending", [`-${idOf(column)}`]: "descending" }[urlParam(sortName)];
    const attributes = { onclick: () => sortBy(column), "data-key": `${sortName}=${idOf(column)}` };
    const title = column.key ? el("button", attributes, column.title) : column.title;
    return el("th", { scope: "col", class: column.kind, "aria-sort": sort, title: column.hint }, title);
  }

  root.ordered = () => {
    const order = urlParam(sortName);
    const column = shown.find((one) => one.key && idOf(one) === order.replace(/^-/, ""));
    return column ? sorted(rows(), column.key, order.startsWith("-")) : rows();
  };

  return live(root, () => {
    const [ordered, limit] = [root.ordered(), rowLimit(limitName, first)];
    if (!ordered.length) return empty?.();
    const cells = (row) => shown.map(({ kind, cell }) => el("td", { class: kind }, cell(row)));
    const line = (row) => el("tr", { "aria-current": current?.(row) && "true" }, cells(row));
    const body = el("tbody", ordered.slice(0, limit).map(line));
    const table = el("table", { "aria-label": label }, el("thead", el("tr", shown.map(headerCell))), body);
    const more = moreButton(limitName, limit, ordered.length, () => root.querySelectorAll("tbody tr"));
    return [el("div.scroll", table), more];
  });
}
