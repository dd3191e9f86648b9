// Checks types, as the nearest tsconfig.json says, or else those of the source and its imports.

import { spawnSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";

import { BuildError, SDK } from "./tools.js";

/** @import { Tools } from "./tools.js" */

/**
 * @param {string} source
 * @param {Tools} tools
 * @param {string} scratch
 */
export function checkTypes(source, tools, scratch) {
  const project = nearestProject(dirname(source)) ?? defaultProject(source, scratch);
  const command = [tools.tsc, "--project", project, "--noEmit", "--pretty", "false"];
  const { status, stdout, stderr, error } = spawnSync(process.execPath, command, {
    encoding: "utf8",
  });
  if (error) throw error;
  if (status !== 0) throw new BuildError(stdout + stderr);
}

/**
 * @param {string} folder
 * @returns {string | undefined}
 */
function nearestProject(folder) {
  const path = join(folder, "tsconfig.json");
  if (existsSync(path)) return path;
  const isInside = folder.startsWith(process.cwd() + sep);
  return isInside ? nearestProject(dirname(folder)) : undefined;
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
