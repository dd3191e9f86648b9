// The functions that the user's source exports, by the names that a manifest calls them.

import { Defined, type Kind } from "./definitions.js";

const exported = new Map<string, Defined>();

/** Takes the exports of the user's source. A fault found here fails the build. */
export function register(source: Record<string, unknown>): void {
  for (const [exportName, value] of Object.entries(source)) {
    if (!(value instanceof Defined)) continue;
    const name = exportName.replace(/([a-z\d])([A-Z])/g, "$1-$2").toLowerCase();
    if (name === "default")
      throw new Error(`a ${value.kind} needs a name, so it cannot be the default export`);
    if (exported.has(name)) throw new Error(`two exports are both \`${name}\` to Weir`);
    exported.set(name, value);
  }
  if (exported.size === 0) {
    throw new Error("the source exports nothing made by processor(), aggregator() or scalar()");
  }
}

export function list(): { name: string; kind: Kind; features: string[] }[] {
  return Array.from(exported, ([name, { kind, features }]) => ({ name, kind, features }));
}

export function find(kind: Kind, name: string): Defined {
  const found = exported.get(name);
  if (found?.kind !== kind) throw new Error(`no ${kind} is exported as \`${name}\``);
  return found;
}
