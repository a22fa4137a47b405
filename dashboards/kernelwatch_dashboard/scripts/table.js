// A sortable table that draws only as many rows as the reader has asked for.

const FIRST_ROWS = 50;

/**
 * Each column has a `title` and a `cell(row)`. It may have a `key(row)` to sort by, a `hint`, a `kind` for the CSS
 * ("name", "number", and "wide" to leave it out on a phone), and `when: false` to leave it out.
 * With `sortAs`, the order is kept in the address under that name, by the column's `id` or else its title.
 */
function dataTable({ label, columns, rows, sortAs, first = FIRST_ROWS, empty, current }) {
  const root = el("div.table");
  const shown = columns.filter((column) => column.when ?? true);
  const idOf = (column) => column.id ?? column.title.toLowerCase();
  let order = sortAs ? urlParam(sortAs) : "";
  let limit = first;

  function sortBy(column) {
    const [up, down] = [idOf(column), `-${idOf(column)}`];
    // Each click takes the next of these orders.
    const cycle = column.kind?.includes("number") ? [down, up, ""] : [up, down, ""];
    order = cycle[(cycle.indexOf(order) + 1) % cycle.length];
    if (sortAs) replaceParams({ [sortAs]: order });
    draw();
    root.querySelectorAll("th")[shown.indexOf(column)].firstChild.focus();
  }

  function headerCell(column) {
    const sort = order === idOf(column) ? "ascending" : order === `-${idOf(column)}` ? "descending" : null;
    const title = column.key ? el("button", { onclick: () => sortBy(column) }, column.title) : column.title;
    return el("th", { scope: "col", class: column.kind, "aria-sort": sort, title: column.hint }, title);
  }

  function showMore() {
    const next = limit;
    limit += Math.max(FIRST_ROWS, limit);
    draw();
    root.querySelector("tbody").children[next].querySelector("a, button")?.focus({ preventScroll: true });
  }

  function draw() {
    if (!rows.length) return fill(root, empty?.());
    const cells = (row) => shown.map(({ kind, cell }) => el("td", { class: kind }, cell(row)));
    const line = (row) => el("tr", { "aria-current": current?.(row) && "true" }, cells(row));
    const body = el("tbody", root.ordered().slice(0, limit).map(line));
    const count = el("span.muted", `${integer(limit)} of ${integer(rows.length)}`);
    const more = el("button.more", { onclick: showMore }, "Show more", count);
    const table = el("table", { "aria-label": label }, el("thead", el("tr", shown.map(headerCell))), body);
    return fill(root, el("div.scroll", table), rows.length > limit && more);
  }

  root.ordered = () => {
    const column = shown.find((one) => one.key && idOf(one) === order.replace(/^-/, ""));
    return column ? sorted(rows, column.key, order.startsWith("-")) : rows;
  };
  root.show = (others) => {
    [rows, limit] = [others, first];
    draw();
  };
  return draw();
}
