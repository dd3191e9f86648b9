import { cancel, set, type TimerKind } from "weir:guest/timers@1.1.0";

import type { Timers } from "../api/context.js";
import type { Data } from "../api/record.js";
import { dataToBytes, toBytes } from "./binary.js";
import { wholeNumber } from "./checks.js";
import type { Cursor } from "./cursor.js";

export function timers(kind: TimerKind, cursor: Cursor): Timers {
  const through = (call: typeof set) => (time: number, key?: Data) => {
    const bytes = key === undefined ? toBytes(cursor.key) : dataToBytes(key, "a timer's key");
    cursor.limit = call(cursor.input, kind, bytes, wholeNumber("a timer's time", time));
  };
  return { set: through(set), cancel: through(cancel) };
}

function refuse(): never {
  throw new TypeError("only a processor with `onTimer` may use timers");
}

export const NO_TIMERS: Timers = { set: refuse, cancel: refuse };
