/** Bytes, or text that stands for its UTF-8. */
export type Data = string | Uint8Array;

/**
 * A key, a value, headers and a timestamp. A key or value may be null, which differs from empty.
 *
 * A record never changes. Each `with` method returns a changed copy, so what is emitted keeps every
 * part of the input that it does not change.
 */
export interface StreamRecord {
  /** The event time. */
  readonly timestamp: number;
  /** The entry of the step's `from` that the record came from. */
  readonly source: string;

  /** A copy of the key. */
  key(): Uint8Array | null;
  /** The key as text. Throws if it is not UTF-8. */
  keyText(): string | null;
  /** A copy of the value. */
  value(): Uint8Array | null;
  /** The value as text. Throws if it is not UTF-8. */
  text(): string | null;
  /** The value, parsed. A null value reads as `null`. Nothing checks that it is a `T`. */
  json<T = unknown>(): T;
  /** The value of the last header of this name, or `undefined` if there is none. */
  header(name: Data): Uint8Array | null | undefined;
  /** Every header, in order. Names may repeat, and need not be UTF-8. */
  headers(): [name: Uint8Array, value: Uint8Array | null][];

  /** Changes the key. The step needs `rekeys = true` if a step with state follows it. */
  withKey(key: Data | null): StreamRecord;
  /** Changes the value. Null makes a tombstone. */
  withValue(value: Data | null): StreamRecord;
  /** Changes the value to the JSON of `value`. */
  withJson(value: unknown): StreamRecord;
  /** Changes the event time, to a whole number that is not negative. */
  withTimestamp(timestamp: number): StreamRecord;
  /** Sets a header, in place of any of the same name. */
  withHeader(name: Data, value: Data | null): StreamRecord;
  /** Adds a header, and keeps any of the same name. */
  withAddedHeader(name: Data, value: Data | null): StreamRecord;
  /** Removes every header of this name. */
  withoutHeader(name: Data): StreamRecord;
  /** Removes every header. */
  withoutHeaders(): StreamRecord;
}

/** A timer that has fired: a record with the key and time that it was set for, and a null value. */
export interface Timer extends StreamRecord {
  /** What it waited for: the watermark or the wall clock. */
  readonly kind: "event-time" | "processing-time";

  /** A copy of the key that it was set for. */
  key(): Uint8Array;
  /** That key as text. Throws if it is not UTF-8. */
  keyText(): string;
}
