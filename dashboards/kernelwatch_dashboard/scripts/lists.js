// The few operations on arrays that the pages share.

export const distinct = (items) => [...new Set(items)];
export const maxBy = (items, score) =>
  items.reduce((best, item) => (score(item) > score(best) ? item : best), items[0]);

/** A sorted copy. Items without a key come last in either direction. */
export function sorted(items, keyOf, descending = false) {
  const keyed = items.map((item) => [keyOf(item), item]);
  const missing = ([key]) => key == null || Number.isNaN(key);
  const sign = descending ? -1 : 1;
  const compare = ([a], [b]) => (a < b ? -sign : a > b ? sign : 0);
  const present = keyed.filter((pair) => !missing(pair)).sort(compare);
  return present.concat(keyed.filter(missing)).map(([, item]) => item);
}

/** In ascending order of the first key, then of the second, and so on. */
export const sortedBy = (items, ...keysOf) => keysOf.reduceRight((inOrder, keyOf) => sorted(inOrder, keyOf), items);

export function geometricMean(ratios) {
  return Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
}

export function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values.filter(Number.isFinite)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}
