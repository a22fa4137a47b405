// The parts that pages are made of.
"use strict";

const TONES = { slower: "bad", faster: "good" };

const badge = (tone, text, symbol) => el(`span.badge.${tone}`, symbol && icon(symbol), text);

/** A ratio. The triangle says which way the value went; the colour, and words for a screen reader, whether that is bad. */
function delta(ratio, direction) {
  const tone = TONES[direction];
  if (!tone) return el("span.delta.plain", percent(ratio));
  if (!Number.isFinite(ratio)) return el(`span.delta.${tone}`, tone === "bad" ? "worse" : "better");
  const arrow = el("i", { "aria-hidden": "true" }, ratio > 1 ? "▲" : "▼");
  return el(`span.delta.${tone}`, { title: direction }, arrow, percent(ratio), el("span.unseen", ` ${direction}`));
}

function card(title, ...parts) {
  const [name, ...beside] = [title].flat();
  return el("section.card", title && el("header.bar", el("h2", name), beside), parts);
}

function heading(title, line, ...beside) {
  return el("div.heading", el("div", el("h1", title), line && el("p", line)), beside);
}

function stat({ label, value, note, tone = "", href }) {
  return el(
    `${href ? "a" : "div"}.card.stat.${tone}`,
    { href },
    el("span.muted", label),
    el("b", value),
    el("small", note),
  );
}

const emptyState = (title, text, ...rest) => el("div.empty", el("h3", title), el("p", text), rest);
const facts = (pairs) =>
  el(
    "dl.facts",
    pairs.map(([name, value]) => value && [el("dt", name), el("dd", value)]),
  );
const joined = (parts) => parts.filter(Boolean).flatMap((part, at) => (at ? [" · ", part] : [part]));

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

function listing(text, toneOf = () => "") {
  return el(
    "pre",
    { tabindex: 0 },
    el(
      "code",
      text.split("\n").map((line) => el(`span.${toneOf(line)}`, line)),
    ),
  );
}

function commitLink({ id, commit }) {
  if (!site.commitUrl) return el("span.hash", id);
  return el("a.hash", { href: site.commitUrl + encodeURIComponent(commit), rel: "noreferrer" }, id);
}

/** Links that set one parameter. Each choice is `[value, label, count]`. */
function segments(name, label, choices, chosen = asked(name)) {
  const link = ([value, text, count]) =>
    el(
      "a",
      { href: linkWith({ [name]: value }), "aria-current": value === chosen && "true", "data-key": `${name}=${value}` },
      text,
      count != null && el("span.count", whole(count)),
    );
  return el("nav.segments", { "aria-label": label }, choices.map(link));
}

function dropdown(label, choices, chosen, choose) {
  const options = choices.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el(
    "select",
    { "aria-label": label, "data-key": label, onchange: ({ target }) => choose(target.value) },
    options,
  );
}

/** A button that opens a panel. */
const menu = (label, ...content) => el("details.menu", el("summary.button", label), el("div", content));

const onOption = (testbed) => (site.testbeds.length > 1 ? ["--on", testbed.id] : []);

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
