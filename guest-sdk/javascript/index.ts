/**
 * Turns functions into Weir processors, aggregators and scalar functions.
 *
 * Export them from the source that the manifest names. An export called `weightedMean` is
 * `weighted-mean` to Weir. Times are milliseconds since 1970.
 *
 * ```js
 * import { processor } from "weir";
 *
 * export const shout = processor((record, cx) => {
 *   cx.emit(record.withValue(record.text()?.toUpperCase() ?? null));
 * });
 * ```
 *
 * @module
 */

/// <reference path="./api/globals.d.ts" />

export { config } from "./api/config.js";
export type { Context, Timers } from "./api/context.js";
export { aggregator, processor, scalar } from "./api/functions.js";
export type { Aggregator, Definition, Entry, Processor } from "./api/functions.js";
export type { Data, StreamRecord, Timer } from "./api/record.js";
export type { Store, Table } from "./api/store.js";
