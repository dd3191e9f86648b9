import { define } from "../runtime/definitions.js";
import type { Context } from "./context.js";
import type { Data, StreamRecord, Timer } from "./record.js";

/** A function for Weir to run. Export it from the source that the manifest names. */
export interface Definition {
  readonly kind: "processor" | "aggregator" | "scalar";
}

/** A processor's handlers. If one throws, its writes, timers and emits are undone. */
export interface Processor<Config = unknown> {
  /**
   * Checks the step's `config` table before the first record, and returns what `cx.config` is to
   * be. If it throws, the application stops.
   */
  config?: (table: Record<string, unknown>) => Config;
  /** Handles a record. */
  onRecord: (record: StreamRecord, cx: Context<Config>) => void;
  /** Handles a timer that has fired. */
  onTimer?: (timer: Timer, cx: Context<Config>) => void;
  /** The version of what its stores hold: 1 unless given. A later one needs {@link migrate}. */
  stateVersion?: number;
  /** Is given each entry of an earlier state version, before any more records are handled. */
  migrate?: (entry: Entry) => void;
}

/** One entry of a store, as an earlier state version left it. It is kept as it is unless changed. */
export interface Entry {
  /** The name of its store. */
  readonly store: string;
  /** The state version that wrote it, which may be any earlier one. */
  readonly version: number;

  /** A copy of its key. */
  key(): Uint8Array;
  /** Its key as text. Throws if that is not UTF-8. */
  keyText(): string;
  /** A copy of its value. */
  value(): Uint8Array;
  /** Its value, parsed. Nothing checks that it is a `T`. */
  json<T = unknown>(): T;
  /** Replaces its value. */
  setValue(value: Data): void;
  /** Replaces its value with the JSON of `value`. */
  setJson(value: unknown): void;
  /** Removes it from its store. */
  delete(): void;
}

/**
 * Folds values into a `State`, as `Array.prototype.reduce` does. Weir groups, windows and stores.
 *
 * A `Value` is the call's one argument, or else an array of its arguments. Between any two values
 * the state may be stored as JSON, so it must be plain data. Each function may change the state
 * that it is given, and must return the new one.
 */
export interface Aggregator<State, Value> {
  /** Makes the state of a group or window that has had no value. */
  initial: () => State;
  /** Adds a value. Values come in the order they arrive, which need not be that of their times. */
  add: (state: State, value: Value) => State;
  /** The result so far. It must leave `state` as it is, for more values may follow. */
  finish: (state: State) => unknown;
  /** Adds all that is in `later`. Needed when windows combine, as sessions do. */
  merge?: (state: State, later: State) => State;
  /** Undoes the `add` of a value. Needed when the input is a table, or has retractions. */
  retract?: (state: State, value: Value) => State;
}

/** Defines a processor by its handlers, or by `onRecord` alone. */
export function processor<Config = unknown>(
  handlers: Processor<Config> | Processor<Config>["onRecord"],
): Definition {
  return define("processor", typeof handlers === "function" ? { onRecord: handlers } : handlers);
}

/** Defines a function for a step's `aggregate` to call. */
export function aggregator<State, Value>(handlers: Aggregator<State, Value>): Definition {
  return define("aggregator", handlers);
}

/**
 * Defines a function for expressions to call. It is given the call's one argument, or else an array
 * of its arguments, and returns anything that JSON can hold.
 */
export function scalar<Value>(call: (value: Value) => unknown): Definition {
  return define("scalar", { call });
}
