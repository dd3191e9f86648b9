// Puts what was thrown on one line, with its place in the user's source.

import inspect from "object-inspect";

/**
 * Defined by `build/places.js`. For each line of the bundle that holds the user's own code: the
 * columns at which it comes from a new line of theirs, in order, each with a place such as `app.ts:12`.
 */
declare const WEIR_PLACES: Record<string, [column: number, place: string][] | undefined>;

const FRAME = /user\.js:(\d+):(\d+)/g;

/** `fallback` gives the place if `thrown` has none, as when it is no `Error`. */
export function describe(thrown: unknown, fallback?: Error): string {
  const place = backtrace(thrown)[0] ?? backtrace(fallback)[0];
  const line = summary(thrown)
    .trim()
    .replace(/\s*[\r\n]\s*/g, " ")
    .toWellFormed();
  return place === undefined ? line : `${line}, at ${place}`;
}

function summary(thrown: unknown): string {
  if (thrown instanceof Error) return Error.prototype.toString.call(thrown);
  return `Error: ${typeof thrown === "string" ? thrown : inspect(thrown)}`;
}

/** The place of each frame that is the user's, innermost first. */
export function backtrace(thrown: unknown): string[] {
  if (!(thrown instanceof Error)) return [];
  return [...String(thrown.stack).matchAll(FRAME)].flatMap(([, line, column]) => {
    const spans = WEIR_PLACES[line!];
    return spans ? (spans.findLast(([start]) => start < Number(column)) ?? spans[0]!)[1] : [];
  });
}
