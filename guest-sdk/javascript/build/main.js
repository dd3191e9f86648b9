// Builds a component from JavaScript or TypeScript. Run it in the project's folder:
//
//   node SDK/build/main.js SOURCE OUTPUT TOOLS
//
// TOOLS is a folder where the SDK's package.json has been installed. `wit/` lies beside the SDK.

import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";

import { bundle } from "./bundle.js";
import { componentize } from "./componentize.js";
import { BuildError, Tools } from "./tools.js";
import { checkTypes } from "./types.js";

const [source, output, toolsFolder] = process.argv.slice(2);
if (!source || !output || !toolsFolder) {
  console.error("usage: node main.js SOURCE OUTPUT TOOLS");
  process.exit(2);
}

const tools = new Tools(resolve(toolsFolder));
const scratch = mkdtempSync(join(tmpdir(), "weir-javascript-"));
try {
  if (!existsSync(source)) throw new BuildError(`${source} does not exist`);
  // Bundling comes first, since it has the clearer words for an import that cannot work.
  const bundled = await bundle(resolve(source), tools);
  if (/\.[cm]?ts$/.test(source)) checkTypes(resolve(source), tools, scratch);
  const component = await componentize(bundled, tools, scratch);
  mkdirSync(dirname(output), { recursive: true });
  writeFileSync(output, component);
} catch (error) {
  if (!(error instanceof BuildError)) throw error;
  console.error(error.message.trimEnd());
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true });
}
