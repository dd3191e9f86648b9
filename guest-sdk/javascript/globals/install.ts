// Supplies what packages expect of any JavaScript engine, before the user's source runs.
// `api/globals.d.ts` declares the same.

import structuredClone from "core-js-pure/stable/structured-clone";
import URL from "core-js-pure/stable/url";
import URLSearchParams from "core-js-pure/stable/url-search-params";

import { console } from "./console.js";
import { performance } from "./performance.js";
import { crypto, random } from "./random.js";
import { TextDecoder, TextEncoder } from "./text.js";

Object.assign(globalThis, {
  console,
  crypto,
  performance,
  self: globalThis,
  structuredClone,
  TextDecoder,
  TextEncoder,
  URL,
  URLSearchParams,
});

Math.random = random;

// The default of 10 can end within a package, short of the user's line.
Object.assign(Error, { stackTraceLimit: 64 });
