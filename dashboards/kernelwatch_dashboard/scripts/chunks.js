// Loads the data files, called chunks. They are scripts, as a page opened from disk may load nothing else.
// chunks.py writes them.

import { el } from "./dom.js";

const ARRAYS = {
  uint8: Uint8Array,
  int32: Int32Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};
const chunks = new Map();

export function loadScript(path) {
  return new Promise((resolve, reject) => {
    const script = el("script", {
      src: path,
      onload: () => resolve(script),
      onerror: () => reject(new Error(`${path} did not load. If the site has been rebuilt, reload this page.`)),
    });
    document.head.append(script);
  });
}

export function loadChunk(name) {
  if (!chunks.has(name)) {
    const loading = loadScript(`data/${name}.js`).then((script) => {
      script.remove();
      return unpack(script.packed);
    });
    chunks.set(name, loading);
    loading.catch(() => chunks.delete(name));
  }
  return chunks.get(name);
}

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer();
  const start = 4 + new DataView(buffer).getUint32(0, true);
  const revive = (_, value) => {
    if (!Array.isArray(value?.$array)) return value;
    const [type, from, to] = value.$array;
    return new ARRAYS[type](buffer.slice(start + from, start + to));
  };
  return JSON.parse(new TextDecoder().decode(buffer.slice(4, start)), revive);
}

/** From a table's columns to an object for each row. A column of text holds each distinct value once. */
export function rowsOf({ length, columns }) {
  const rows = Array.from({ length }, () => ({}));
  for (const [name, column] of Object.entries(columns)) {
    for (let at = 0; at < length; at++) rows[at][name] = column.codes ? column.labels[column.codes[at]] : column[at];
  }
  return rows;
}
