// Lays a graph out in columns, so that every edge runs from left to right and behind no vertex.

/** @import { Vertex } from "../types.js" */

/**
 * A vertex's place or, with no vertex, that of an edge which passes through a column.
 * @typedef {{ vertex?: Vertex, column: number, row: number, before: Place[] }} Place
 */

/**
 * Rows may be fractions. The first is 0.
 * @param {Vertex[]} graph
 */
export function layOut(graph) {
  /** @type {Map<string, Place & { vertex: Vertex }>} */
  const placed = new Map(graph.map((vertex) => [vertex.id, { vertex, column: 0, row: 0, before: [] }]));
  const vertices = [...placed.values()];
  const links = vertices.flatMap((to) =>
    to.vertex.from.flatMap(({ id, is_repartition }) => {
      const from = placed.get(id);
      return from ? [{ from, to, isRepartition: is_repartition }] : [];
    }),
  );

  // No path is longer than the count of vertices.
  for (let round = 0; round < vertices.length; round += 1) {
    for (const { from, to } of links) to.column = Math.max(to.column, from.column + 1);
  }
  // A source stands just before the first step that reads it.
  for (const [from, own] of Map.groupBy(links, (link) => link.from)) {
    if (from.vertex.from.length === 0) from.column = Math.min(...own.map(({ to }) => to.column)) - 1;
  }

  /** @type {Place[]} */
  const places = [...vertices];
  const edges = links.map((link) => {
    /** @type {Place[]} */
    const through = [];
    for (let column = link.from.column + 1; column < link.to.column; column += 1) {
      through.push({ column, row: 0, before: [through.at(-1) ?? link.from] });
    }
    link.to.before.push(through.at(-1) ?? link.from);
    places.push(...through);
    return { ...link, through };
  });

  const columns = [...Map.groupBy(places, (place) => place.column)].sort(([a], [b]) => a - b);
  for (const [, column] of columns) spread(column, places);
  const first = Math.min(...places.map((place) => place.row));
  for (const place of places) place.row -= first;
  return { vertices, edges, columns: columns.length, rows: Math.max(...places.map((place) => place.row)) + 1 };
}

/**
 * Puts each place of a column level with those that lead to it, as nearly as there is room.
 * @param {Place[]} column
 * @param {Place[]} all
 */
function spread(column, all) {
  const mean = (/** @type {number[]} */ values) => values.reduce((sum, it) => sum + it, 0) / (values.length || 1);
  const wishes = column
    .filter((place) => place.before.length > 0)
    .map((place) => ({ place, row: mean(place.before.map((it) => it.row)) }))
    .sort((a, b) => a.row - b.row);
  // A source goes under what it is joined with.
  for (const source of column.filter((place) => place.before.length === 0)) {
    const partners = all.flatMap(({ before }) => (before.includes(source) ? before : []));
    const index = wishes.findLastIndex(({ place }) => partners.includes(place)) + 1 || wishes.length;
    wishes.splice(index, 0, { place: source, row: wishes[index - 1]?.row ?? 0 });
  }
  let last = -Infinity;
  for (const { place, row } of wishes) last = place.row = Math.max(row, last + 1);
  const drift = mean(wishes.map(({ place, row }) => place.row - row));
  for (const { place } of wishes) place.row -= drift;
}
