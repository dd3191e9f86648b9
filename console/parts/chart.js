// A line chart that stretches to its box. Its labels are HTML, so that they keep their size.

import { h, svg } from "../lib/dom.js";
import { UNKNOWN } from "../lib/format.js";
import { card } from "./blocks.js";

/** @typedef {{ name: string, points: (number | undefined)[] }} Series Evenly spaced, with gaps. */

/**
 * @param {string} title
 * @param {Series[]} series One or two.
 * @param {(value: number) => string} format
 * @param {string[]} times The labels along the bottom.
 */
export function chart(title, series, format, times) {
  const peak = Math.max(0, ...series.flatMap(({ points }) => points.map((point) => point ?? 0)));
  const top = roundUp(peak);
  const legend = series.map(({ name, points }, index) => {
    const latest = points.findLast((point) => point !== undefined);
    const figure = h("b", {}, latest === undefined ? UNKNOWN : format(latest));
    return h("span", { class: `legend series-${index}` }, `${name} `, figure);
  });
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: at most ${format(peak)}`,
    },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    series.map(({ points }, index) => svg("path", { class: `line series-${index}`, d: trace(points, top) })).reverse(),
  );
  const axis = (/** @type {string} */ side, /** @type {string[]} */ labels) =>
    h(
      "div",
      { class: side, "aria-hidden": true },
      labels.map((label) => h("span", {}, label)),
    );
  return card(
    title,
    legend,
    h("div", { class: "chart" }, axis("y", [top, top / 2, 0].map(format)), plot, axis("x", times)),
  );
}

/**
 * The next figure that reads well, and whose half does.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * A point between two gaps is drawn as a dot.
 * @param {Series["points"]} points
 * @param {number} top
 */
function trace(points, top) {
  const steps = points.map((point, index) => {
    if (point === undefined) return "";
    const place = `${((100 * index) / (points.length - 1)).toFixed(2)} ${(100 - (100 * point) / top).toFixed(2)}`;
    return points[index - 1] === undefined ? `M${place}h0.01` : `L${place}`;
  });
  return steps.join("");
}
