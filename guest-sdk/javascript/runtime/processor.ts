// An open processor: turns the host's batches into one call a record.

import { sources } from "weir:guest/config@1.1.0";

import type { Context } from "../api/context.js";
import type { Processor } from "../api/functions.js";
import type { Timer } from "../api/record.js";
import { type Binary, EMPTY, fromBytes } from "./binary.js";
import { finished } from "./checks.js";
import { createContext } from "./context.js";
import { Cursor } from "./cursor.js";
import { Outbox } from "./outbox.js";
import { FiredTimer, PackedRecord } from "./record.js";

export interface Inputs {
  records: { bytes: Uint8Array; lengths: number[]; timestamps: bigint[] };
  clocks: bigint[];
  sources: number[];
}

/** Both of its public methods return how many inputs they handled. */
export class OpenProcessor {
  readonly #handlers: Processor;
  readonly #sources = sources();
  readonly #cursor = new Cursor();
  readonly #outbox = new Outbox();
  readonly #context: Context;

  constructor(handlers: Processor) {
    this.#handlers = handlers;
    this.#context = createContext(handlers, this.#cursor, this.#outbox);
  }

  process(inputs: Inputs): number {
    return this.#forEach(inputs, this.#handlers.onRecord.bind(this.#handlers));
  }

  fire(kind: Timer["kind"], timers: Inputs): number {
    const handlers = this.#handlers;
    if (!handlers.onTimer) throw new TypeError("a timer fired, but the processor has no `onTimer`");
    return this.#forEach(timers, (record, cx) =>
      handlers.onTimer?.(new FiredTimer(kind, record), cx),
    );
  }

  #forEach(inputs: Inputs, handle: (record: PackedRecord, cx: Context) => unknown): number {
    const { lengths, timestamps } = inputs.records;
    const bytes = fromBytes(inputs.records.bytes);
    const cursor = this.#cursor;
    cursor.limit = Infinity;
    cursor.clocks = inputs.clocks;
    // A call that failed leaves its emits behind, and they must never be sent.
    this.#outbox.clear();

    let at = 0;
    const take = (length: number) =>
      length > 0 ? (bytes.slice(at, (at += length)) as Binary) : length === 0 ? EMPTY : null;

    let input = 0;
    for (; input < timestamps.length && input < cursor.limit; input++) {
      const key = take(lengths[3 * input]!);
      const value = take(lengths[3 * input + 1]!);
      const headers = take(lengths[3 * input + 2]!)!;
      const source = this.#sources[inputs.sources[input]!]!;
      cursor.input = input;
      cursor.key = key ?? EMPTY;
      const result = handle(
        new PackedRecord(key, value, headers, timestamps[input]!, source),
        this.#context,
      );
      if (result !== undefined) refuseResult(result);
    }
    this.#outbox.send();
    return input;
  }
}

function refuseResult(result: unknown): void {
  if (finished(result) instanceof PackedRecord) {
    throw new TypeError(
      "a handler returned a record, which goes nowhere unless passed to `cx.emit`",
    );
  }
}
