// Runs a bundle's top-level code in QuickJS, and saves the engine as a component.

import { cpSync } from "node:fs";
import { join } from "node:path";

import { BuildError, SDK } from "./tools.js";

/** @import { Bundle } from "./bundle.js" */
/** @import { Places } from "./places.js" */
/** @import { Tools } from "./tools.js" */

/**
 * @param {Bundle} bundle
 * @param {Tools} tools
 * @param {string} scratch
 */
export async function componentize({ code, places }, tools, scratch) {
  const witPath = join(scratch, "wit");
  cpSync(join(SDK, "../wit"), join(witPath, "deps/weir"), { recursive: true });
  cpSync(join(SDK, "build/world.wit"), join(witPath, "world.wit"));

  const { componentize } = tools.componentizeQjs;
  try {
    return (await componentize({ witPath, world: "guest", jsSource: code, sync: true })).component;
  } catch (cause) {
    throw new BuildError(explain(/** @type {Error} */ (cause).message, places), { cause });
  }
}

/**
 * Gives an exception in top-level code the form that one in a handler has.
 *
 * @param {string} message
 * @param {Places} places
 */
function explain(message, places) {
  const thrown = /JavaScript module evaluation: (.*?)(?:\n {4}at |$)/s.exec(message)?.[1];
  if (thrown === undefined) return message;
  for (const [, line = "", column] of message.matchAll(/user\.js:(\d+):(\d+)/g)) {
    const spans = places[line];
    const span = spans?.findLast(([start]) => start < Number(column)) ?? spans?.[0];
    if (span) return `${thrown}, at ${span[1]}`;
  }
  return thrown;
}
