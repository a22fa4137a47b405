// The address is the one home of a view's state. It lies after the hash, so that it works from disk and under any path.
// A control only writes to the address. Whatever shows a parameter, links included, is drawn again from there.

import { fill, keepingFocus } from "./dom.js";

const redraws = new WeakMap();

export const currentAddress = () => location.hash;

export function currentRoute() {
  const [, page, query] = location.hash.match(/^#\/?([^?]*)\??(.*)$/s) ?? [];
  return { page: page ?? "", query: new URLSearchParams(query) };
}

export const urlParam = (name) => currentRoute().query.get(name) ?? "";

function address(page, query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") query.delete(name);
    else query.set(name, value);
  }
  return `#/${page}${String(query) && `?${query}`}`;
}

/** The address of another page. It keeps the choice of machine. */
export function linkTo(page, parameters = {}) {
  return address(page, new URLSearchParams(), { machine: urlParam("machine"), ...parameters });
}

/** Not exported: whoever kept the result would hold a copy of the state. */
function addressWith(changes) {
  const { page, query } = currentRoute();
  return address(page, query, changes);
}

export function goTo(target) {
  location.hash = target;
}

/** Builds the page again with some parameters changed, as a step that Back undoes. */
export const navigate = (changes) => goTo(addressWith(changes));

/** For small steps, such as a zoom or a typed letter: only the parts that follow the address are drawn again. */
export function replaceParams(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  keepingFocus(() => {
    for (const node of document.querySelectorAll("[data-live]")) if (node.isConnected) redraws.get(node)();
  });
}

/** `redraw` is called after each `replaceParams`, for as long as the node is on the page. */
export function followAddress(node, redraw) {
  node.dataset.live = "";
  redraws.set(node, redraw);
  return node;
}

/** Fills the node with what `content` makes of the address, now and whenever it changes. */
export function live(node, content) {
  const draw = () => fill(node, content());
  followAddress(node, draw);
  return draw();
}

/** Makes `link` lead to this view with some parameters changed, whatever the others are by then. */
export function viewLink(changes, link) {
  const aim = () => link.setAttribute("href", addressWith(changes));
  aim();
  return followAddress(link, aim);
}

/** Back builds the page anew, so it needs to be told where the reader had scrolled to. */
export const rememberScroll = () => history.replaceState({ scroll: scrollY }, "");
export const rememberedScroll = () => history.state?.scroll;

export function onNavigation(render) {
  history.scrollRestoration = "manual";
  addEventListener("hashchange", render);
}
