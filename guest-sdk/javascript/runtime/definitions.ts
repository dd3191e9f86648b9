// What `processor`, `aggregator` and `scalar` return. A fault found here fails the build.

import type { Aggregator, Definition, Processor } from "../api/functions.js";
import { wrongType } from "./checks.js";

export interface Handlers {
  processor: Processor;
  aggregator: Aggregator<unknown, unknown>;
  scalar: { call: (value: unknown) => unknown };
}

export type Kind = Definition["kind"];

const REQUIRED: Record<Kind, string[]> = {
  processor: ["onRecord"],
  aggregator: ["initial", "add", "finish"],
  scalar: ["call"],
};

const OPTIONAL: Record<Kind, string[]> = {
  processor: ["config", "onTimer", "stateVersion", "migrate"],
  aggregator: ["merge", "retract"],
  scalar: [],
};

const LAST_STATE_VERSION = 2 ** 32 - 1;

export class Defined implements Definition {
  readonly kind: Kind;
  readonly handlers: Handlers[Kind];
  /** As the catalog lists them. */
  readonly features: string[];
  /** Its stack leads to the definition, which is named by errors that have no line of their own. */
  readonly origin = new Error();

  constructor(kind: Kind, handlers: Handlers[Kind], features: string[]) {
    this.kind = kind;
    this.handlers = handlers;
    this.features = features;
  }
}

export function define(kind: Kind, handlers: unknown): Definition {
  if (typeof handlers !== "object" || handlers === null) {
    throw wrongType(`the argument of ${kind}()`, "its handlers", handlers);
  }
  const given = handlers as Record<string, unknown>;
  checkHandlers(kind, given);
  return new Defined(kind, handlers as Handlers[Kind], features(given));
}

function checkHandlers(kind: Kind, given: Record<string, unknown>): void {
  const known = [...REQUIRED[kind], ...OPTIONAL[kind]];
  const stray = Object.keys(given).find((name) => !known.includes(name));
  if (stray !== undefined) {
    throw new TypeError(`${kind}() takes no \`${stray}\`, only ${known.join(", ")}`);
  }
  for (const name of known) {
    const isDue = given[name] !== undefined || REQUIRED[kind].includes(name);
    if (isDue && name !== "stateVersion" && typeof given[name] !== "function") {
      throw wrongType(`the ${kind}'s \`${name}\``, "a function", given[name]);
    }
  }
}

function features({
  onTimer,
  stateVersion = 1,
  migrate,
  merge,
  retract,
}: Record<string, unknown>): string[] {
  const version = Number.isInteger(stateVersion) ? (stateVersion as number) : 0;
  if (version < 1 || version > LAST_STATE_VERSION) {
    throw new RangeError(`\`stateVersion\` must be a whole number from 1 to ${LAST_STATE_VERSION}`);
  }
  if (version > 1 && !migrate) throw new TypeError("a `stateVersion` after 1 needs `migrate`");
  if (version === 1 && migrate) throw new TypeError("`migrate` needs a `stateVersion` after 1");

  const present = Object.entries({
    timers: onTimer,
    [`state-version=${version}`]: migrate,
    merge,
    retract,
  });
  return present.filter(([, handler]) => handler).map(([feature]) => feature);
}
