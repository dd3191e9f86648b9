// The small pieces that every page is made of.

import { h, patch } from "../lib/dom.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @param {string} title
 * @param {Child} aside Stands beside the title.
 * @param {Child[]} body
 */
export function card(title, aside, ...body) {
  const header = h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside));
  return h("section", { class: "card", "aria-label": title, "data-key": title }, header, ...body);
}

/**
 * @template Item
 * @typedef {[heading: string, cell: (item: Item) => Child, style?: "number" | "brief" | "wide"]} Column
 */

/**
 * @template Item
 * @param {Item[]} items
 * @param {object} options
 * @param {(item: Item) => string | number} options.key Tells an item from the others.
 * @param {Column<Item>[]} options.columns
 * @param {string} [options.none] Is said if there is no item.
 */
export function table(items, { key, columns, none = "There are none." }) {
  if (items.length === 0) return h("p", { class: "empty" }, none);
  const head = columns.map(([heading, , style]) => h("th", { scope: "col", class: style }, heading));
  const rows = items.map((item) => {
    const cells = columns.map(([heading, cell, style]) => h("td", { class: style, "data-label": heading }, cell(item)));
    return h("tr", { "data-key": key(item) }, cells);
  });
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)));
}

/** @param {[label: string, value: string, note: Child][]} figures */
export function tiles(figures) {
  const tile = (/** @type {(typeof figures)[number]} */ [label, value, note]) =>
    h("div", { class: "card" }, h("dt", {}, label), h("dd", { class: "figure" }, value), h("dd", {}, note));
  return h("dl", { class: "tiles" }, figures.map(tile));
}

/** @param {string} word A state, or a log line's level. */
export function badge(word) {
  return h("span", { class: "badge", "data-word": word }, word);
}

/**
 * @param {string} label
 * @param {(event: Event) => unknown} onclick
 * @param {import("../lib/dom.js").Attributes} [attributes]
 */
export function button(label, onclick, attributes) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.ariaLabel = label;
  return h("label", {}, h("span", {}, label), control);
}

/**
 * @param {string} href
 * @param {string} label
 * @param {boolean} isCurrent
 */
export function navLink(href, label, isCurrent) {
  return h("a", { href, "aria-current": isCurrent && "page" }, label);
}

/**
 * Previous and Next. One that leads nowhere can still hold the focus, as a disabled one could not.
 * @param {(step: -1 | 1) => void} turn
 */
export function pager(turn) {
  const control = (/** @type {string} */ label, /** @type {-1 | 1} */ step) => {
    const made = button(label, () => {
      if (made.ariaDisabled !== "true") turn(step);
    });
    return made;
  };
  const [previous, place, next] = [control("Previous", -1), h("span", { role: "status" }), control("Next", 1)];
  const element = h("div", { class: "pager", hidden: true }, previous, place, next);
  /**
   * @param {number} page From 0.
   * @param {boolean} hasNext
   */
  const show = (page, hasNext) => {
    element.hidden = page === 0 && !hasNext;
    previous.ariaDisabled = String(page === 0);
    next.ariaDisabled = String(!hasNext);
    patch(place, `Page ${page + 1}`);
  };
  return Object.assign(element, { show });
}
