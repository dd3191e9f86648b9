// Shows users' keys, values and messages as the text that they are.

import { h } from "../lib/dom.js";

/** @import { HeaderText, Row } from "../types.js" */

/** A longer text is folded, behind its first characters. */
const LONG = 400;
const PREVIEW = 160;

/** @param {string} content */
export function text(content) {
  if (content.length <= LONG) return h("code", { class: "data" }, content);
  const summary = h("summary", {}, h("code", { class: "data" }, `${content.slice(0, PREVIEW)}…`));
  return h("details", {}, summary, h("code", { class: "data" }, content));
}

/** @param {Row} row */
export function keyOf({ key, key_base64 }) {
  if (key_base64 !== undefined) return [note("base64"), text(key_base64)];
  return typeof key === "string" ? plain(key) : [note("no key")];
}

/** @param {Row} row */
export function valueOf({ value = "null", value_base64 }) {
  if (value_base64 !== undefined) return [note("base64"), text(value_base64)];
  if (value === "null") return [note("null")];
  return value.startsWith('"') ? plain(String(JSON.parse(value))) : [text(value)];
}

/** @param {Row} row */
export function headersOf({ headers = [] }) {
  const shown = (/** @type {HeaderText} */ it) => (typeof it === "string" ? it : it ? `base64 ${it.base64}` : "null");
  const pairs = Array.isArray(headers) ? headers : Object.entries(headers);
  const all = pairs.map(([name, value]) => h("div", {}, h("bdi", { class: "note" }, shown(name)), text(shown(value))));
  return all.length > 0 && h("div", { class: "headers" }, all);
}

/**
 * One of the server's sentences, with the names that it has in backticks set as code.
 * @param {string} words
 */
export function sentence(words) {
  return words.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {string} words The console's own, set apart from data. */
export function note(words) {
  return h("span", { class: "note" }, words);
}

/** @param {string} content */
function plain(content) {
  return [content ? text(content) : note("empty")];
}
