// Reduces a source map to what errors need: the user's own files and lines.

import { resolve } from "node:path";

import { isInSdk } from "./tools.js";

/** @import { Tools } from "./tools.js" */

/**
 * For each line of the bundle that holds the user's code: the columns at which it comes from a new
 * line of theirs, in order, each with a place such as `app.ts:12`. `runtime/errors.ts` reads this.
 *
 * @typedef {Record<string, [column: number, place: string][] | undefined>} Places
 */

/**
 * @param {string} sourceMap
 * @param {Tools} tools
 */
export function findPlaces(sourceMap, tools) {
  const { TraceMap, eachMapping } = tools.traceMapping;
  const map = new TraceMap(sourceMap);
  const usersFiles = new Set(map.resolvedSources.filter(isUsers));

  /** @type {Places} */
  const places = {};
  eachMapping(map, ({ source, originalLine, generatedLine, generatedColumn }) => {
    if (source === null || !usersFiles.has(source)) return;
    const place = `${decodeURIComponent(source)}:${originalLine}`;
    const spans = (places[generatedLine] ??= []);
    if (spans.at(-1)?.[1] !== place) spans.push([generatedColumn, place]);
  });
  return places;
}

/** @param {string} source A URL, relative to the project. */
function isUsers(source) {
  return (
    !source.split("/").includes("node_modules") && !isInSdk(resolve(decodeURIComponent(source)))
  );
}
