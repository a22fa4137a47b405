// Measured values. They lie in tiles of some series by some runs, so one series and one run are both cheap to fetch.
"use strict";

/** The points of some tiles for which `wanted(rank, turn)` holds. Each tile is a `[row, column]` of the grid. */
async function loadPoints(testbed, tiles, wanted) {
  const loading = tiles.map(async ([row, column]) => {
    if (!testbed.tiles[row][column]) return [];
    const { length, columns } = await loadShard(testbed.tiles[row][column]);
    const points = [];
    for (let at = 0; at < length; at++) {
      const rank = row * site.tile.series + columns.rank[at];
      const turn = column * site.tile.runs + columns.turn[at];
      if (!wanted(rank, turn)) continue;
      points.push({
        series: testbed.series[rank],
        commit: testbed.commits[turn],
        turn,
        status: site.statuses[columns.status[at]],
        value: columns.value[at],
        low: columns.low[at],
        high: columns.high[at],
        version: columns.version[at],
      });
    }
    return points;
  });
  return (await Promise.all(loading)).flat();
}

const tileRow = (series) => Math.floor(series.rank / site.tile.series);

/** Oldest first. */
function loadHistory(series) {
  const tiles = series.testbed.tiles[tileRow(series)].map((_, column) => [tileRow(series), column]);
  return loadPoints(series.testbed, tiles, (rank) => rank === series.rank);
}

/** A commit's point for each series. Of repeated measurements, the last one counts. */
async function loadCommit(testbed, commit) {
  const turns = [...testbed.commits.keys()].filter((turn) => testbed.commits[turn] === commit);
  const columns = distinct(turns.map((turn) => Math.floor(turn / site.tile.runs)));
  const tiles = columns.flatMap((column) => testbed.tiles.map((_, row) => [row, column]));
  const points = await loadPoints(testbed, tiles, (_, turn) => turns.includes(turn));
  return [...new Map(points.filter(({ status }) => status !== "skipped").map((one) => [one.series, one])).values()];
}

/** A series' `levels`, the `diffs` of its generated code by commit, its latest `kernels`, and the benchmark's `code`. */
async function loadNotes(series) {
  const notes = await loadShard(series.testbed.notes[tileRow(series)]);
  const [levels, diffs, kernels] = [notes.levels, notes.diffs, notes.kernels].map((table) =>
    table ? rowsOf(table).filter((row) => row.rank === series.rank) : [],
  );
  return { levels, diffs, kernels, code: new Map(notes.code).get(series.benchmark.name) };
}
