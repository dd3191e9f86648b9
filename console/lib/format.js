// Figures and times as text.

/** @import { Int } from "../types.js" */

export const UNKNOWN = "–";

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * With every digit.
 * @param {Int | null | undefined} value
 */
export function count(value) {
  return value === null || value === undefined ? UNKNOWN : BigInt(value).toLocaleString("en");
}

/**
 * To three digits, as in `12.3K`.
 * @param {number} value
 */
export function about(value) {
  return brief.format(Math.round(value * 10) / 10);
}

/**
 * @param {number | undefined} value
 * @param {(value: number) => string} amount
 */
export function rate(value, amount = about) {
  return value === undefined ? UNKNOWN : `${amount(value)}/s`;
}

/** @param {number} value */
export function bytes(value) {
  return scaled(value, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 });
}

/** @param {number} millis */
export function duration(millis) {
  return scaled(millis, { ms: 1, s: 1e3, min: 60e3, h: 3600e3, d: 86400e3 });
}

/**
 * In UTC, as the server's own sentences are. One that no calendar reaches stays a number.
 * @param {Int | null | undefined} millis
 */
export function moment(millis) {
  if (millis === null || millis === undefined) return UNKNOWN;
  const date = new Date(Number(millis));
  return Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().replace("T", " ").slice(0, -1);
}

/**
 * To the second, with its zone, for use in a sentence.
 * @param {number} millis
 */
export function time(millis) {
  return `${moment(millis).slice(0, -".000".length)} UTC`;
}

/**
 * @param {number} value
 * @param {Record<string, number>} units The smallest first.
 */
function scaled(value, units) {
  const [unit, size] = Object.entries(units).findLast(([, size]) => size <= Math.max(value, 1)) ?? ["", 1];
  return `${Number((value / size).toFixed(1))} ${unit}`;
}
