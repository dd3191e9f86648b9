// The guest of `tests/sdks/conformance`. Each other SDK has one that does the same, to the byte.

export { obey } from "./commands.ts";
export { concat, count, countV2, dotProduct, greet, same } from "./functions.ts";
export { describe, reshape } from "./records.ts";
