// The interfaces of `wit/`, as componentize-qjs presents them. A `result` is returned or thrown. An
// argument of the wrong type traps, so nothing reaches these unchecked.

declare module "weir:guest/state@1.1.0" {
  interface Page {
    bytes: Uint8Array;
    lengths: number[];
    next: Uint8Array | null;
  }

  const state: {
    open: (name: string) => number;
    get: (store: number, input: number, key: Uint8Array) => Uint8Array | null;
    put: (store: number, input: number, key: Uint8Array, value: Uint8Array) => void;
    delete: (store: number, input: number, key: Uint8Array) => void;
    range: (
      store: number,
      input: number,
      start: Uint8Array,
      end: Uint8Array | null,
      limit: number,
    ) => Page;
    prefix: (
      store: number,
      input: number,
      prefix: Uint8Array,
      start: Uint8Array | null,
      limit: number,
    ) => Page;
  };

  export { state as default, Page };
}

declare module "weir:guest/emit@1.1.0" {
  interface Batch {
    bytes: Uint8Array;
    lengths: number[];
    timestamps: bigint[];
  }

  function open(name: string): number;
  function emit(records: Batch, outputs: number[], causes: number[]): void;
}

declare module "weir:guest/timers@1.1.0" {
  type TimerKind = "event-time" | "processing-time";

  function set(input: number, kind: TimerKind, key: Uint8Array, time: bigint): number;
  function cancel(input: number, kind: TimerKind, key: Uint8Array, time: bigint): number;
  function now(): bigint;
}

declare module "weir:guest/log@1.1.0" {
  type Level = "debug" | "info" | "warn" | "error";

  function log(level: Level, message: string): void;
}

declare module "weir:guest/metrics@1.1.0" {
  function count(name: string, amount: bigint): void;
  function gauge(name: string, value: number): void;
}

declare module "weir:guest/config@1.1.0" {
  function json(): string;
  function step(): string;
  function sources(): string[];
  function partition(): number;
}

declare module "wasi:random/random@0.2.0" {
  function getRandomBytes(length: bigint): Uint8Array<ArrayBuffer>;
}
