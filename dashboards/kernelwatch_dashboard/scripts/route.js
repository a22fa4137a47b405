// A view's whole state is in the address, after the hash, so that it works from disk and under any path.

function currentRoute() {
  const [, page, query] = location.hash.match(/^#\/?([^?]*)\??(.*)$/s) ?? [];
  return { page: page ?? "", query: new URLSearchParams(query) };
}

const urlParam = (name) => currentRoute().query.get(name) ?? "";

function address(page, query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") query.delete(name);
    else query.set(name, value);
  }
  return `#/${page}${String(query) && `?${query}`}`;
}

/** The address of another page. It keeps the choice of machine. */
function linkTo(page, parameters = {}) {
  return address(page, new URLSearchParams(), { machine: urlParam("machine"), ...parameters });
}

/** The address of this page with some parameters changed. */
function linkWith(changes) {
  const { page, query } = currentRoute();
  return address(page, query, changes);
}

/** Draws the page again, as a step that Back undoes. */
function navigate(changes) {
  location.hash = linkWith(changes);
}

/** Puts in the address what the page already shows, such as a zoom or a search, without drawing it again. */
function replaceParams(changes) {
  history.replaceState(history.state, "", linkWith(changes));
}
