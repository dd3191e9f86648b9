import type { Data } from "./record.js";

/**
 * Values by key, to read.
 *
 * A scan yields entries in the order of their keys' bytes. It reads a page ahead, so it may miss
 * writes that are made while it runs.
 */
export interface Table<V> {
  /** Reads a key. Gives `undefined` if it is not there. */
  get(key: Data): V | undefined;
  /** Scans from `start`, inclusive, to `end`, exclusive, or else to the last key. */
  range(start: Data, end?: Data): IteratorObject<[key: Uint8Array, value: V], undefined>;
  /** Scans the keys that begin with `prefix`. */
  prefix(prefix: Data): IteratorObject<[key: Uint8Array, value: V], undefined>;
}

/**
 * Values by key, which belong to one step and one partition and commit with its output. They are
 * read as `V` and written as `W`.
 */
export interface Store<V, W = V> extends Table<V> {
  /** Writes a key. Later changes to `value` are not stored. */
  put(key: Data, value: W): void;
  /** Removes a key, if it is there. */
  delete(key: Data): void;
}
