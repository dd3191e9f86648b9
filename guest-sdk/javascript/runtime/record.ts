import type { Data, StreamRecord, Timer } from "../api/record.js";
import { type Binary, EMPTY, fromData, toBytes, toText } from "./binary.js";
import { wholeNumber } from "./checks.js";
import { packHeader, unpackHeaders } from "./headers.js";
import { decodeJson, encodeJson } from "./json.js";

/** A record in the form that it crosses in, so that parts which are not read cost nothing. */
export class PackedRecord implements StreamRecord {
  // Without `declare`, each field would be set twice for every record.
  declare readonly packedKey: Binary | null;
  declare readonly packedValue: Binary | null;
  declare readonly packedHeaders: Binary;
  declare readonly packedTime: bigint;
  declare readonly source: string;

  constructor(
    key: Binary | null,
    value: Binary | null,
    headers: Binary,
    time: bigint,
    source: string,
  ) {
    this.packedKey = key;
    this.packedValue = value;
    this.packedHeaders = headers;
    this.packedTime = time;
    this.source = source;
  }

  get timestamp(): number {
    return Number(this.packedTime);
  }

  key(): Uint8Array | null {
    return this.packedKey === null ? null : toBytes(this.packedKey);
  }

  keyText(): string | null {
    return this.packedKey === null ? null : toText(this.packedKey, "the key");
  }

  value(): Uint8Array | null {
    return this.packedValue === null ? null : toBytes(this.packedValue);
  }

  text(): string | null {
    return this.packedValue === null ? null : toText(this.packedValue, "the value");
  }

  json<T>(): T {
    return (this.packedValue === null ? null : decodeJson(this.packedValue, "the value")) as T;
  }

  header(name: Data): Uint8Array | null | undefined {
    const wanted = fromData(name, "a header's name");
    const value = unpackHeaders(this.packedHeaders).findLast((header) => header[0] === wanted)?.[1];
    return typeof value === "string" ? toBytes(value) : value;
  }

  headers(): [Uint8Array, Uint8Array | null][] {
    return unpackHeaders(this.packedHeaders).map(([name, value]) => [
      toBytes(name),
      value === null ? null : toBytes(value),
    ]);
  }

  withKey(key: Data | null): PackedRecord {
    const packed = key === null ? null : fromData(key, "a key");
    return new PackedRecord(
      packed,
      this.packedValue,
      this.packedHeaders,
      this.packedTime,
      this.source,
    );
  }

  withValue(value: Data | null): PackedRecord {
    return withPackedValue(this, value === null ? null : fromData(value, "a value"));
  }

  withJson(value: unknown): PackedRecord {
    return withPackedValue(this, encodeJson(value, "the value"));
  }

  withTimestamp(timestamp: number): PackedRecord {
    const time = wholeNumber("a timestamp", timestamp);
    return new PackedRecord(
      this.packedKey,
      this.packedValue,
      this.packedHeaders,
      time,
      this.source,
    );
  }

  withHeader(name: Data, value: Data | null): PackedRecord {
    return this.withoutHeader(name).withAddedHeader(name, value);
  }

  withAddedHeader(name: Data, value: Data | null): PackedRecord {
    const added = packHeader([
      fromData(name, "a header's name"),
      value === null ? null : fromData(value, "a header's value"),
    ]);
    return withPackedHeaders(this, [this.packedHeaders, added]);
  }

  withoutHeader(name: Data): PackedRecord {
    const unwanted = fromData(name, "a header's name");
    const others = unpackHeaders(this.packedHeaders).filter((header) => header[0] !== unwanted);
    return withPackedHeaders(this, others.map(packHeader));
  }

  withoutHeaders(): PackedRecord {
    return withPackedHeaders(this, []);
  }

  /** What `console.log` shows. */
  summary(): object {
    const decoder = new TextDecoder();
    const show = (bytes: Uint8Array | null) => bytes && decoder.decode(bytes);
    const { timestamp, source } = this;
    const headers = this.headers().map((header) => header.map(show));
    return { key: show(this.key()), value: show(this.value()), timestamp, headers, source };
  }
}

function withPackedValue(record: PackedRecord, value: Binary | null): PackedRecord {
  return new PackedRecord(
    record.packedKey,
    value,
    record.packedHeaders,
    record.packedTime,
    record.source,
  );
}

function withPackedHeaders(record: PackedRecord, headers: Binary[]): PackedRecord {
  const packed = headers.join("") as Binary;
  return new PackedRecord(
    record.packedKey,
    record.packedValue,
    packed,
    record.packedTime,
    record.source,
  );
}

export class FiredTimer extends PackedRecord implements Timer {
  readonly kind: Timer["kind"];

  constructor(kind: Timer["kind"], record: PackedRecord) {
    super(record.packedKey ?? EMPTY, null, EMPTY, record.packedTime, record.source);
    this.kind = kind;
  }

  override key(): Uint8Array {
    return super.key()!;
  }

  override keyText(): string {
    return super.keyText()!;
  }
}
