// All elements are made here. Strings become text nodes or attribute values, so nothing is ever parsed as HTML.

/** `el("a.button", {href}, "Open")`. The attributes may be left out; falsy children are dropped. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return populate(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function populate(node, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...rest);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** If `redraw` replaces the element in focus, the one with the same `data-key` gets it. Returns whether one did. */
export function keepingFocus(redraw) {
  const key = document.activeElement?.dataset.key;
  redraw();
  const again = key && [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === key);
  if (again) again.focus({ preventScroll: true });
  return Boolean(again);
}

const ICONS = {
  alert: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
  branch: "M4.5 2v12M11.5 5.5c0 4-7 2-7 6M11.5 2a1.7 1.7 0 1 0 0 3.4 1.7 1.7 0 0 0 0-3.4z",
  check: "M3 8.5l3.2 3.2L13 4.8",
  clock: "M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8zM8 4.8V8l2.2 1.4",
  copy: "M5.5 5.5h8v8h-8zM3.5 10.5h-1v-8h8v1",
  cross: "M4 4l8 8M12 4l-8 8",
  download: "M8 2v8M4.8 7 8 10.2 11.2 7M2.5 13.5h11",
  feed: "M3 3a10 10 0 0 1 10 10M3 7.5A5.5 5.5 0 0 1 8.5 13M3.4 12.5v.1",
  image: "M2 3h12v10H2zM2.5 11l3.5-3.5 3 3 1.8-1.8 2.7 2.7",
  search: "M7 2.2a4.8 4.8 0 1 0 0 9.6 4.8 4.8 0 0 0 0-9.6zM10.6 10.6 14 14",
  swap: "M2.5 5.5h11l-3-3M13.5 10.5h-11l3 3",
  theme: "M13.5 9.5a5.8 5.8 0 0 1-7-7 5.8 5.8 0 1 0 7 7z",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}
