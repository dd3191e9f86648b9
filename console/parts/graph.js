// Draws an application's topology, with the rate at each vertex.

import { h, svg } from "../lib/dom.js";
import { about, rate } from "../lib/format.js";
import { layOut } from "./layers.js";

/** @import { Activity } from "../types.js" */
/** @import { Place } from "./layers.js" */

const BOX = { width: 154, height: 62 };
const GAP = { x: 44, y: 16 };
const NAME_LENGTH = 18;
/** It scrolls, rather than shrink past this. */
const LEAST_SCALE = 0.8;

/**
 * @param {Activity} activity
 * @param {(id: string) => number | undefined} rateOf
 */
export function graph({ graph, records }, rateOf) {
  const { vertices, edges, columns, rows } = layOut(graph);
  const [width, height] = [columns * (BOX.width + GAP.x) - GAP.x + 2, rows * (BOX.height + GAP.y) - GAP.y + 2];

  const lines = edges.map(({ from, through, to, isRepartition }) => {
    const classes = ["edge", isRepartition && "repartition", rateOf(from.vertex.id) && "flowing"];
    return svg("path", { class: classes.filter(Boolean).join(" "), d: route(from, [...through, to]) });
  });
  const boxes = vertices.map((place) => {
    const { id, kind, name, details, is_counted } = place.vertex;
    const [{ x, y }, right] = [corner(place), { x: BOX.width - 11, "text-anchor": "end" }];
    const [now, total] = is_counted ? [rate(rateOf(id)), `${about(records[id] ?? 0)} in all`] : ["global table", ""];
    return svg(
      "g",
      { class: `vertex ${kind}`, transform: `translate(${x} ${y})`, "data-key": id },
      svg("title", {}, [name, ...details].join("\n")),
      svg("rect", { ...BOX, rx: 8 }),
      svg("text", { class: "kind", x: 11, y: 17 }, kind),
      svg(
        "text",
        { class: "name", x: 11, y: 35 },
        name.length > NAME_LENGTH ? `${name.slice(0, NAME_LENGTH - 1)}…` : name,
      ),
      svg("text", { class: rateOf(id) ? "rate flowing" : "rate", x: 11, y: 52 }, now),
      svg("text", { class: "total", ...right, y: 52 }, total),
    );
  });
  const style = `max-width: ${width}px; min-width: ${Math.round(width * LEAST_SCALE)}px`;
  const drawing = svg("svg", { viewBox: `-1 -1 ${width} ${height}`, style, "aria-hidden": true }, lines, boxes);
  return h(
    "div",
    { class: "graph scroll", tabindex: 0, role: "img", "aria-label": "The graph. The table below has the same." },
    drawing,
  );
}

/** @param {Place} place */
function corner({ column, row }) {
  return { x: column * (BOX.width + GAP.x), y: row * (BOX.height + GAP.y) };
}

/**
 * Curves across each gap, runs straight through each column, and ends in an arrowhead.
 * @param {Place} from
 * @param {Place[]} stops
 */
function route(from, stops) {
  const level = (/** @type {Place} */ place) => corner(place).y + BOX.height / 2;
  const legs = stops.map((stop, index) => {
    const [{ x }, start, end] = [corner(stop), level(stops[index - 1] ?? from), level(stop)];
    const bend = x - GAP.x / 2 - 4;
    return `H${x - GAP.x}C${bend} ${start} ${bend} ${end} ${x - 8} ${end}H${x - 1}`;
  });
  return `M${corner(from).x + BOX.width} ${level(from)}${legs.join("")}m-4 -3.5l4 3.5m-4 3.5l4 -3.5`;
}
