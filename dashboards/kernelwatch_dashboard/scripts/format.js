// Numbers and dates as text. `quantity` and `percent` agree with the command line's.

const SCALES = new Map([
  ["seconds", { s: 1, ms: 1e-3, µs: 1e-6, ns: 1e-9 }],
  ["bytes", { GB: 1e9, MB: 1e6, kB: 1e3, B: 1 }],
  ["B/s", { "GB/s": 1e9 }],
  ["FLOP/s", { "TFLOP/s": 1e12, "GFLOP/s": 1e9 }],
]);
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });

/** The name and the factor of the unit that suits a value. asv calls the unit of a benchmark that has none "unit". */
export function scaleOf(value, unit) {
  if (!SCALES.has(unit)) return [unit === "unit" ? "" : clipped(unit, 20), 1];
  const scales = Object.entries(SCALES.get(unit));
  return scales.find(([, factor]) => Math.abs(value) >= 0.9995 * factor) ?? scales.at(-1);
}

export function quantity(value, unit) {
  if (value == null || Number.isNaN(value)) return "";
  const [name, factor] = scaleOf(value, unit);
  return `${figure(value / factor)} ${name}`.trim();
}

/** At least three significant digits. */
function figure(value) {
  const size = Math.abs(Number(value.toPrecision(3)));
  if (size && size < 1e-9) return value.toPrecision(3);
  return value.toFixed(size && Number.isFinite(size) ? Math.max(0, 2 - Math.floor(Math.log10(size))) : 0);
}

export function percent(ratio) {
  if (!Number.isFinite(ratio)) return "";
  if (ratio >= 11) return `×${Number(ratio.toPrecision(3))}`;
  const digits = (100 * Math.abs(ratio - 1)).toFixed(1);
  return `${ratio < 1 && digits !== "0.0" ? "-" : "+"}${digits}%`;
}

export const share = (part) => (Number.isFinite(part) ? `${(100 * part).toFixed(part < 0.0995 ? 1 : 0)}%` : "");
export function plusMinus(part) {
  if (part > 1) return "over 100%";
  // Only a series that never varies may read as zero.
  return part > 0 && part < 0.0005 ? "under 0.1%" : `±${share(part)}`;
}
export const times = (ratio) => (Number.isFinite(ratio) ? `${ratio < 10 ? ratio.toFixed(2) : figure(ratio)}×` : "");
export const integer = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${integer(count)} ${count === 1 ? one : many}`;
export const day = (milliseconds) => (Number.isFinite(milliseconds) ? DAY.format(milliseconds) : "");
export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A parameter is stored as its Python repr. */
export const unquoted = (repr) => repr.replace(/^[ub]?(['"])(.*)\1$/s, "$2");

/** The command, safe to paste into a shell. */
export function shell(...words) {
  return words
    .map((word) => (/^[\w./-][\w./:=@%+~-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}

/** A `--bench` pattern for just this name. As in the gate's reports, a dot stands for a quote or a control code. */
export function patternOf(name) {
  return name.replace(/[\\.^$*+?{}[\]|()]/g, "\\$&").replace(/['\p{C}]/gu, ".");
}
