// What a chart's y axis can show. A rate's id names the field of `series.work` that it divides by the time.

export const VALUE = { id: "", title: "Time" };
export const RATES = [
  { id: "bytes", title: "Bandwidth", unit: "B/s", peak: "peakBytes", latest: "byteRate" },
  { id: "flops", title: "Arithmetic", unit: "FLOP/s", peak: "peakFlops", latest: "flopRate" },
];
export const boundingRate = (work) => RATES[work.boundByMemory ? 0 : 1];
export const metricValue = (metric, series, value) => (metric === VALUE ? value : series.work?.[metric.id] / value);
