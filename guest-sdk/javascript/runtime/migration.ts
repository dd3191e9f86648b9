// Brings what an earlier state version stored up to the present one.

import type { Entry, Processor } from "../api/functions.js";
import { type Binary, EMPTY, fromData, toBytes, toText } from "./binary.js";
import { finished } from "./checks.js";
import { decodeJson, encodeJson } from "./json.js";
import { pack, type Strings, unpack } from "./strings.js";

export interface Entries {
  store: string;
  fromVersion: number;
  keys: Strings;
  values: Strings;
}

export interface Migrated {
  values: Strings;
  kept: boolean[];
}

export function migrate(handlers: Processor, entries: Entries): Migrated {
  const stored = unpack(entries.values);
  const values = unpack(entries.keys).map((key, index) =>
    migrateOne(handlers, entries, key, stored[index]!),
  );
  return {
    values: pack(values.map((value) => value ?? EMPTY)),
    kept: values.map((value) => value !== null),
  };
}

/** Gives the entry's new value, or null to delete it. */
function migrateOne(
  handlers: Processor,
  entries: Entries,
  key: Binary,
  value: Binary,
): Binary | null {
  let isKept = true as boolean;
  const entry: Entry = {
    store: entries.store,
    version: entries.fromVersion,
    key: () => toBytes(key),
    keyText: () => toText(key, "the key"),
    value: () => toBytes(value),
    json: <T>() => decodeJson(value, "the stored value") as T,
    setValue(data) {
      value = fromData(data, "a value");
    },
    setJson(data) {
      value = encodeJson(data, "the value to store");
    },
    delete() {
      isKept = false;
    },
  };
  // Ignoring a returned value would mark the entry as migrated while it keeps its old form.
  if (finished<unknown>(handlers.migrate?.(entry)) !== undefined) {
    throw new TypeError(
      "`migrate` returned a value, which goes nowhere unless passed to `entry.setJson`",
    );
  }
  return isKept ? value : null;
}
