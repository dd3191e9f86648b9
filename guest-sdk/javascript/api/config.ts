/// <reference path="../runtime/host.d.ts" />

import { json } from "weir:guest/config@1.1.0";

import { requireStarted } from "../runtime/start.js";

let table: unknown;

/**
 * The step's `config` table, for aggregators and scalar functions, which have no context. It is
 * parsed once, so this is cheap enough to call for every value. Nothing checks that it is a `Config`.
 */
export function config<Config = unknown>(): Config {
  requireStarted("config()");
  table ??= JSON.parse(json());
  return table as Config;
}
