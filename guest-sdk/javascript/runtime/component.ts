// The entry points that the host calls. It calls `open` once, before any other.

import { log } from "weir:guest/log@1.1.0";

import type { Timer } from "../api/record.js";
import { fold, type Work } from "./aggregator.js";
import { find, list } from "./catalog.js";
import type { Defined, Handlers, Kind } from "./definitions.js";
import { backtrace, describe } from "./errors.js";
import { type Entries, migrate } from "./migration.js";
import { type Inputs, OpenProcessor } from "./processor.js";
import { callEach } from "./scalar.js";
import { start } from "./start.js";
import type { Strings } from "./strings.js";

let bound: Defined;
let opened: OpenProcessor;

function bind(kind: Kind, name: string): void {
  start();
  bound = find(kind, name);
}

/** The message of an `Error` that leaves an entry point is the error that the host gets. */
function reporting<T>(call: () => T): T {
  try {
    return call();
  } catch (cause) {
    for (const place of backtrace(cause)) log("debug", `backtrace: at ${place}`);
    throw new Error(describe(cause, bound.origin), { cause });
  }
}

export const catalog = { functions: list };

export const processor = {
  open(name: string) {
    bind("processor", name);
    opened = reporting(() => new OpenProcessor(bound.handlers as Handlers["processor"]));
  },
  process: (inputs: Inputs) => reporting(() => opened.process(inputs)),
  fire: (kind: Timer["kind"], timers: Inputs) => reporting(() => opened.fire(kind, timers)),
};

export const migration = {
  migrate: (entries: Entries) =>
    reporting(() => migrate(bound.handlers as Handlers["processor"], entries)),
};

export const aggregator = {
  open(name: string) {
    bind("aggregator", name);
  },
  fold: (work: Work) => reporting(() => fold(bound.handlers as Handlers["aggregator"], work)),
};

export const scalar = {
  open(name: string) {
    bind("scalar", name);
  },
  call: (values: Strings) =>
    reporting(() => callEach(bound.handlers as Handlers["scalar"], values)),
};
