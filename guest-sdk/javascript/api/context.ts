import type { Data, StreamRecord } from "./record.js";
import type { Store, Table } from "./store.js";

/** A processor's outputs, stores, timers and config, for the record or timer being handled. */
export interface Context<Config = unknown> {
  /** The step's `config` table, or what the processor's own `config` made of it. */
  readonly config: Config;
  /** The step's name in the manifest. */
  readonly step: string;
  /** The partition being processed. */
  readonly partition: number;
  /**
   * The step's watermark: how far event time has come. It never goes back. It is `-Infinity` before
   * event time begins, and `Infinity` once the input is over for good.
   */
  readonly clock: number;
  /** The time of day. It stands still during a batch. */
  readonly wallClock: number;
  /** The timers that wait for the watermark, {@link clock}. */
  readonly eventTimers: Timers;
  /** The timers that wait for {@link wallClock}. */
  readonly processingTimers: Timers;

  /** Sends a record to the step's main output. */
  emit(record: StreamRecord): void;
  /** Sends a record to one of the step's `outputs`. */
  emitTo(output: string, record: StreamRecord): void;

  /**
   * One of the step's `stores`, with values kept as JSON. Nothing checks that they are `V`. This is
   * cheap enough to call for every record.
   */
  store<V = unknown>(name: string): Store<V>;
  /** Like {@link store}, with values as plain bytes. It also reads a table that is not JSON. */
  rawStore(name: string): Store<Uint8Array, Data>;
  /** One of the step's `tables`, whose rows are JSON. */
  table<V = unknown>(name: string): Table<V>;

  /**
   * Adds a whole number, by default 1, to a counter. A metric's name is at most 64 ASCII letters,
   * digits and `_`, and a step has at most 100 names.
   */
  count(name: string, amount?: number): void;
  /** Sets a gauge. Names are as for {@link count}. */
  gauge(name: string, value: number): void;
}

/**
 * The timers of one kind. They commit with the state, and so survive restarts. Only a processor
 * with `onTimer` may use them.
 *
 * `key` is by default that of the input being handled, or empty if that is null.
 */
export interface Timers {
  /** Sets a timer. Setting the same time and key twice makes one timer. */
  set(time: number, key?: Data): void;
  /** Removes a timer, if it is set. */
  cancel(time: number, key?: Data): void;
}
