import state, { type Page } from "weir:guest/state@1.1.0";

import type { Data } from "../api/record.js";
import type { Store, Table } from "../api/store.js";
import { dataToBytes, fromBytes, toBytes } from "./binary.js";
import type { Cursor } from "./cursor.js";
import { decodeJson, encodeJson } from "./json.js";

/**
 * Entries to ask for at once: enough to spread the cost of a call, and few enough that a scan that
 * is dropped early wastes little.
 */
const PAGE_ENTRIES = 128;

type Scan<V> = Generator<[Uint8Array, V], undefined>;

/** How a store's values are kept. */
interface Codec<V> {
  encode(value: unknown): Uint8Array;
  decode(stored: Uint8Array, key: Uint8Array): V;
}

export const BYTES: Codec<Uint8Array> = {
  encode: (value) => dataToBytes(value, "a raw store's value"),
  decode: (stored) => stored,
};

/** `place` names the store or table in an error. */
export function jsonIn(place: string): Codec<unknown> {
  return {
    encode: (value) => toBytes(encodeJson(value, "the value to store")),
    decode(stored, key) {
      try {
        return decodeJson(fromBytes(stored), "the value");
      } catch (cause) {
        const shown = JSON.stringify(new TextDecoder().decode(key));
        throw new SyntaxError(`${place} at ${shown}: ${(cause as Error).message}`, { cause });
      }
    },
  };
}

export class OpenTable<V> implements Table<V> {
  protected readonly handle: number;
  protected readonly cursor: Cursor;
  protected readonly codec: Codec<V>;

  constructor(name: string, cursor: Cursor, codec: Codec<V>) {
    this.handle = state.open(name);
    this.cursor = cursor;
    this.codec = codec;
  }

  get(key: Data): V | undefined {
    const bytes = dataToBytes(key, "a key");
    const stored = state.get(this.handle, this.cursor.input, bytes);
    return stored === null ? undefined : this.codec.decode(stored, bytes);
  }

  range(start: Data, end?: Data): Scan<V> {
    const first = bound(start, "a range's start");
    const last = end === undefined ? null : bound(end, "a range's end");
    return this.#scan((next) =>
      state.range(this.handle, this.cursor.input, next ?? first, last, PAGE_ENTRIES),
    );
  }

  prefix(prefix: Data): Scan<V> {
    const bytes = bound(prefix, "a prefix");
    return this.#scan((next) =>
      state.prefix(this.handle, this.cursor.input, bytes, next, PAGE_ENTRIES),
    );
  }

  /** `fetch` reads the page that begins at a key, or else the first. */
  *#scan(fetch: (next: Uint8Array | null) => Page): Scan<V> {
    let next = null;
    do {
      const page = fetch(next);
      const { bytes, lengths } = page;
      for (let index = 0, at = 0; index < lengths.length; index += 2) {
        const key = bytes.slice(at, (at += lengths[index]!));
        const stored = bytes.slice(at, (at += lengths[index + 1]!));
        yield [key, this.codec.decode(stored, key)];
      }
      next = page.next;
    } while (next !== null);
  }
}

/** A copy, since a scan reads its bounds again for each page. */
function bound(data: Data, what: string): Uint8Array {
  return new Uint8Array(dataToBytes(data, what));
}

export class OpenStore<V> extends OpenTable<V> implements Store<V, unknown> {
  put(key: Data, value: unknown): void {
    state.put(this.handle, this.cursor.input, dataToBytes(key, "a key"), this.codec.encode(value));
  }

  delete(key: Data): void {
    state.delete(this.handle, this.cursor.input, dataToBytes(key, "a key"));
  }
}
