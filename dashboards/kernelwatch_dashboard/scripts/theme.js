// The theme follows the system until the reader picks the other one.

export const DARK = matchMedia("(prefers-color-scheme: dark)");
const THEME_KEY = "kernelwatch.theme";

/** A browser may refuse storage to a page from disk; the choice then lasts until the page is closed. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export function switchTheme() {
  const { dataset } = document.documentElement;
  const system = DARK.matches ? "dark" : "light";
  const wanted = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = wanted === system ? "" : wanted;
  withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
