// Reading records, and deriving others from them.

import { processor } from "weir";

function hex(bytes: Uint8Array | null): string | null {
  return bytes?.toHex() ?? null;
}

/** Emits all that it sees of a record, in hex, and sends the record itself to `echo`. */
export const describe = processor((record, cx) => {
  const description = {
    key: hex(record.key()),
    value: hex(record.value()),
    headers: record.headers().map((header) => header.map(hex)),
    timestamp: record.timestamp,
    source: record.source,
  };
  cx.emit(record.withKey(null).withoutHeaders().withJson(description));
  cx.emitTo("echo", record);
});

/** Emits a record changed in each way. Fails, after all but the last, if its value is not text. */
export const reshape = processor((record, cx) => {
  cx.emit(record.withKey(null));
  cx.emit(record.withKey(""));
  cx.emit(record.withKey("ключ"));
  cx.emit(record.withValue(null));
  cx.emit(record.withValue(""));
  cx.emit(record.withValue(Uint8Array.of(0xff, 0)));
  cx.emit(record.withTimestamp(record.timestamp + 1));
  cx.emit(record.withHeader("a", "set"));
  cx.emit(record.withAddedHeader("a", null));
  cx.emit(record.withoutHeader("a"));
  cx.emit(record.withValue(record.header("a") ?? "none"));
  cx.emit(record.withJson([record.keyText(), record.text()]));
});
