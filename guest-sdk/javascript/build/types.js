// Checks types, as the project's tsconfig.json says, or else those of the source and its imports.

import { spawnSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

import { BuildError, SDK } from "./tools.js";

/** @import { Tools } from "./tools.js" */

/**
 * @param {string} source
 * @param {Tools} tools
 * @param {string} scratch
 */
export function checkTypes(source, tools, scratch) {
  const project = existsSync("tsconfig.json") ? "tsconfig.json" : defaultProject(source, scratch);
  const command = [tools.tsc, "--project", project, "--noEmit", "--pretty", "false"];
  const { status, stdout, stderr, error } = spawnSync(process.execPath, command, {
    encoding: "utf8",
  });
  if (error) throw error;
  if (status !== 0) throw new BuildError(stdout + stderr);
}

/**
 * @param {string} source
 * @param {string} scratch
 */
function defaultProject(source, scratch) {
  const path = resolve(scratch, "tsconfig.json");
  writeFileSync(path, JSON.stringify({ extends: join(SDK, "tsconfig.json"), files: [source] }));
  return path;
}
