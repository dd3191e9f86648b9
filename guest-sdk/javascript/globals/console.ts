import inspect from "object-inspect";
import { type Level, log } from "weir:guest/log@1.1.0";

import { describe } from "../runtime/errors.js";
import { PackedRecord } from "../runtime/record.js";
import { whenStarted } from "../runtime/start.js";

function show(value: unknown): string {
  if (typeof value === "string") return value;
  if (value instanceof Error) return describe(value);
  return inspect(value instanceof PackedRecord ? value.summary() : value);
}

/** Joins the values, after filling the first one's `%s` and the like from those that follow. */
function format(values: unknown[]): string {
  const [first, ...rest] = values;
  if (typeof first !== "string" || rest.length === 0) return values.map(show).join(" ");
  const filled = first.replace(/%[%cdfijoOs]/g, (blank) => {
    if (blank === "%%") return "%";
    return rest.length > 0 ? fill(blank, rest.shift()) : blank;
  });
  return [filled, ...rest.map(show)].join(" ");
}

function fill(blank: string, value: unknown): string {
  switch (blank) {
    case "%c":
      return "";
    case "%i":
      return String(parseInt(show(value)));
    case "%j":
      return JSON.stringify(value);
    default:
      return show(value);
  }
}

function writer(level: Level) {
  return (...values: unknown[]) => {
    const message = format(values).toWellFormed();
    whenStarted(() => {
      log(level, message);
    });
  };
}

const [debug, info, warn, error] = [
  writer("debug"),
  writer("info"),
  writer("warn"),
  writer("error"),
];

export const console: Console = {
  debug,
  log: info,
  info,
  warn,
  error,
  trace: debug,
  dir: info,
  table: info,
  assert(condition, ...values) {
    if (!condition) error("Assertion failed", ...values);
  },
};
