// The parts that pages are made of.

const TONES = { slower: "bad", faster: "good" };

const badge = (tone, text, symbol) => el(`span.badge.${tone}`, symbol && icon(symbol), text);

/** A ratio. The triangle shows which way the value went, and the colour whether that is bad. */
function delta(ratio, direction) {
  const tone = TONES[direction];
  if (!tone) return el("span.delta.plain", percent(ratio));
  if (!Number.isFinite(ratio)) return el(`span.delta.${tone}`, tone === "bad" ? "worse" : "better");
  const arrow = el("i", { "aria-hidden": "true" }, ratio > 1 ? "▲" : "▼");
  return el(`span.delta.${tone}`, { title: direction }, arrow, percent(ratio), el("span.unseen", ` ${direction}`));
}

function card(title, ...parts) {
  // The title may be a list: the name, and what stands beside it.
  const [name, ...beside] = [title].flat();
  return el("section.card", title && el("header.bar", el("h2", name), beside), parts);
}

function heading(title, line, ...beside) {
  return el("div.heading", el("div", el("h1", title), line && el("p", line)), beside);
}

function stat({ label, value, note, tone = "", href }) {
  const tag = href ? "a" : "div";
  return el(`${tag}.card.stat.${tone}`, { href }, el("span.muted", label), el("b", value), el("small", note));
}

/** The tone shows only if there is something to count. */
function countStat(label, count, note, href, tone) {
  return stat({ label, value: integer(count), note, href, tone: count ? tone : "" });
}

const emptyState = (title, text, ...rest) => el("div.empty", el("h3", title), el("p", text), rest);
const fact = ([name, value]) => value && [el("dt", name), el("dd", value)];
const facts = (pairs) => el("dl.facts", pairs.map(fact));
const joined = (parts) => parts.filter(Boolean).flatMap((part, at) => (at ? [" · ", part] : [part]));

/** A link to the page above this one, and the heading below it. */
const underCrumb = (href, text, title) => el("div", el("p.crumb", el("a", { href }, text), " /"), title);

function meter(part, text = share(part)) {
  if (!Number.isFinite(part)) return "";
  return el("span.meter", el("span", el("i", { style: { width: `${100 * Math.min(1, part)}%` } })), el("span", text));
}

function command(...words) {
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

function codeBlock(text, lineTone = () => "") {
  const lines = text.split("\n").map((line) => el(`span.${lineTone(line)}`, line));
  return el("pre", { tabindex: 0 }, el("code", lines));
}

function commitLink({ id, commit }) {
  if (!site.commitUrl) return el("span.hash", id);
  return el("a.hash", { href: site.commitUrl + encodeURIComponent(commit), rel: "noreferrer" }, id);
}

/** The attributes of a link that sets the parameter `name`. */
function choiceAttributes(name, value, chosen) {
  return {
    href: linkWith({ [name]: value }),
    "aria-current": value === chosen && "true",
    "data-key": `${name}=${value}`,
  };
}

/** Links that set one parameter. Each choice is `[value, label, count]`. */
function tabs(name, label, choices, chosen = urlParam(name)) {
  const link = ([value, text, count]) =>
    el("a", choiceAttributes(name, value, chosen), text, count != null && el("span.count", integer(count)));
  return el("nav.tabs", { "aria-label": label }, choices.map(link));
}

/** A view is `{id, label, holds(row)}`: one choice of rows, which the parameter `show` picks by its id. */
const chosenView = (views) => views.find(({ id }) => id === urlParam("show")) ?? views[0];

/** With `rows`, each tab also counts those that it holds. */
function viewTabs(title, views, rows) {
  const choices = views.map(({ id, label, holds }) => [id, label, rows?.filter(holds).length]);
  return tabs("show", title, choices);
}

function dropdown(label, choices, chosen, choose) {
  const options = choices.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  const onchange = ({ target }) => choose(target.value);
  return el("select", { "aria-label": label, "data-key": label, onchange }, options);
}

/** A button that opens a panel. */
const menu = (label, ...content) => el("details.menu", el("summary.button", label), el("div", content));

/** A `--bench` option for just this series. */
const benchOption = (series) => ["--bench", `^${patternOf(fullName(series))}$`];
const onOption = (machineEnv) => (site.machineEnvs.length > 1 ? ["--on", machineEnv.id] : []);

/** Offers a matplotlib figure: the files, if the site has them, and the command that draws it. */
function figureMenu(path, ...options) {
  const file = (suffix) =>
    el("a.button", { href: `${path}.${suffix}`, download: true }, icon("download"), suffix.toUpperCase());
  return menu(
    [icon("image"), "Figure"],
    el("h3", "A figure to paste elsewhere"),
    path && el("div.row", file("svg"), file("png")),
    el("p.muted", `${path ? "Or draw" : "Draw"} it with matplotlib, as SVG, PNG or PDF:`),
    command("kernelwatch", "plot", ...options, "--out", "figure.png"),
  );
}
