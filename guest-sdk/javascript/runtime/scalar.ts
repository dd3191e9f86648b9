// An open scalar function: turns the host's lists into one call a value.

import { finished } from "./checks.js";
import type { Handlers } from "./definitions.js";
import { decodeJson, encodeJson } from "./json.js";
import { pack, type Strings, unpack } from "./strings.js";

export function callEach({ call }: Handlers["scalar"], values: Strings): Strings {
  const results = unpack(values).map((value) => {
    const result = call(decodeJson(value, "the argument"));
    return encodeJson(finished(result), "the result");
  });
  return pack(results);
}
