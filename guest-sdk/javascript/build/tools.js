// What every stage of the build needs: where things are, and how to fail.

import { createRequire } from "node:module";
import { join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

export const SDK = resolve(fileURLToPath(import.meta.url), "../..");

/** @param {string} path An absolute path. */
export function isInSdk(path) {
  return path.startsWith(SDK + sep);
}

/** A fault in the project, whose message is all that its author needs. */
export class BuildError extends Error {}

/** The pinned packages, which need not be installed anywhere near the SDK or the project. */
export class Tools {
  /** @param {string} folder */
  constructor(folder) {
    this.folder = folder;
    /** @type {(name: string) => unknown} */
    this.require = createRequire(join(folder, "package.json"));
  }

  get esbuild() {
    return /** @type {typeof import("esbuild")} */ (this.require("esbuild"));
  }

  get traceMapping() {
    return /** @type {typeof import("@jridgewell/trace-mapping")} */ (
      this.require("@jridgewell/trace-mapping")
    );
  }

  get componentizeQjs() {
    return /** @type {typeof import("componentize-qjs")} */ (this.require("componentize-qjs"));
  }

  get tsc() {
    return join(this.folder, "node_modules/typescript/bin/tsc");
  }
}
