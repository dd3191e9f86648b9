import { partition, step } from "weir:guest/config@1.1.0";
import { open as openOutput } from "weir:guest/emit@1.1.0";
import { count, gauge } from "weir:guest/metrics@1.1.0";
import { now } from "weir:guest/timers@1.1.0";

import { config } from "../api/config.js";
import type { Context } from "../api/context.js";
import type { Processor } from "../api/functions.js";
import type { Store, Table } from "../api/store.js";
import { finished, wholeNumber, wrongType } from "./checks.js";
import type { Cursor } from "./cursor.js";
import type { Outbox } from "./outbox.js";
import { BYTES, jsonIn, OpenStore, OpenTable } from "./store.js";
import { NO_TIMERS, timers } from "./timers.js";

const MAIN_OUTPUT = 0;
const BEFORE_TIME = -(2n ** 63n);
const AFTER_TIME = 2n ** 63n - 1n;

/** The one context of an instance. Its methods need no `this`, so users may destructure it. */
export function createContext(handlers: Processor, cursor: Cursor, outbox: Outbox): Context {
  const output = byName("an output", openOutput);
  const metric = byName("a metric", checkMetricName);
  const store = byName(
    "a store",
    (name) => new OpenStore(name, cursor, jsonIn(`store \`${name}\``)),
  );
  const table = byName(
    "a table",
    (name) => new OpenTable(name, cursor, jsonIn(`table \`${name}\``)),
  );

  return {
    config: handlers.config ? finished(handlers.config(config())) : config(),
    step: step(),
    partition: partition(),
    get clock() {
      const clock = cursor.clocks[cursor.input];
      return clock === BEFORE_TIME ? -Infinity : clock === AFTER_TIME ? Infinity : Number(clock);
    },
    get wallClock() {
      return Number(now());
    },
    eventTimers: handlers.onTimer ? timers("event-time", cursor) : NO_TIMERS,
    processingTimers: handlers.onTimer ? timers("processing-time", cursor) : NO_TIMERS,

    emit(record) {
      outbox.push(record, MAIN_OUTPUT, cursor.input);
    },
    emitTo(name, record) {
      outbox.push(record, output(name), cursor.input);
    },

    store: store as <V>(name: string) => Store<V>,
    rawStore: byName("a store", (name) => new OpenStore(name, cursor, BYTES)),
    table: table as <V>(name: string) => Table<V>,

    count(name, amount = 1) {
      count(metric(name), wholeNumber("a counter's amount", amount));
    },
    gauge(name, value: unknown) {
      if (typeof value !== "number") throw wrongType("a gauge's value", "a number", value);
      gauge(metric(name), value);
    },
  };
}

/** Checks and opens each name once. */
function byName<T>(what: string, open: (name: string) => T): (name: unknown) => T {
  const opened = new Map<unknown, T>();
  return (name) => {
    let found = opened.get(name);
    if (found === undefined) {
      if (typeof name !== "string") throw wrongType(`the name of ${what}`, "a string", name);
      found = open(name.toWellFormed());
      opened.set(name, found);
    }
    return found;
  };
}

function checkMetricName(name: string): string {
  if (/^\w{1,64}$/.test(name)) return name;
  throw new RangeError(
    `a metric's name must be 1 to 64 ASCII letters, digits and _, not \`${name}\``,
  );
}
