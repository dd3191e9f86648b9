// Joins the user's source, its packages and the SDK into one module.

import { isBuiltin } from "node:module";
import { join } from "node:path";

import { findPlaces } from "./places.js";
import { BuildError, isInSdk, SDK } from "./tools.js";

/** @import { BuildFailure, Message, Plugin } from "esbuild" */
/** @import { Places } from "./places.js" */
/** @import { Tools } from "./tools.js" */

/** @typedef {{ code: string, places: Places }} Bundle */

/** Keeps the first line free for the places, which are known only once the rest is written. */
const BANNER = "// places";

/**
 * The way from the project to a package outside it, which spells out the builder's folders. esbuild
 * writes each file's path in a comment, and as the name of the method that wraps a CommonJS module.
 */
const WAYS_TO_PACKAGES = [
  /(?<=^\/\/ (?:\(disabled\):)?)\.\.\/.*?(?=node_modules\/)/gm,
  /(?<=^ {2}(?:async )?"(?:\(disabled\):)?)\.\.\/.*?(?=node_modules\/.*"\(.*\) \{$)/gm,
];

/**
 * @param {string} source
 * @param {Tools} tools
 * @returns {Promise<Bundle>}
 */
export async function bundle(source, tools) {
  const entry = `
    import "./globals/install.ts";
    import * as source from ${JSON.stringify(source)};
    import { register } from "./runtime/catalog.ts";
    register(source);
    export * from "./runtime/component.ts";`;

  const built = await tools.esbuild
    .build({
      stdin: { contents: entry, resolveDir: SDK, sourcefile: "entry.js" },
      bundle: true,
      format: "esm",
      target: "es2024",
      // Of a package's builds, the one for workers expects least: neither Node nor a document.
      platform: "browser",
      conditions: ["worker", "module"],
      define: { "process.env.NODE_ENV": '"production"', global: "globalThis" },
      alias: { weir: join(SDK, "index.ts") },
      external: ["weir:guest/*", "wasi:random/*"],
      plugins: [sdkPackages(tools)],
      banner: { js: BANNER },
      sourcemap: "external",
      sourcesContent: false,
      // Nothing is written, but the map names sources relative to this.
      outfile: "bundle.js",
      write: false,
      logLevel: "silent",
    })
    .catch(async (/** @type {unknown} */ failure) => {
      const { errors } = /** @type {Partial<BuildFailure>} */ (failure);
      if (!errors) throw failure;
      throw new BuildError(await format(errors.map(explainImport), "error", tools));
    });
  process.stderr.write(await format(built.warnings, "warning", tools));

  const output = (/** @type {string} */ ending) =>
    built.outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "";
  const places = findPlaces(output(".js.map"), tools);
  // No line of the user's code changes, so the places stay true.
  const portable = WAYS_TO_PACKAGES.reduce((code, way) => code.replace(way, ""), output(".js"));
  const code = portable.replace(BANNER, () => `const WEIR_PLACES = ${JSON.stringify(places)};`);
  return { code, places };
}

/**
 * Finds the SDK's own packages among the tools, whatever versions the project has.
 *
 * @param {Tools} tools
 * @returns {Plugin}
 */
function sdkPackages(tools) {
  return {
    name: "sdk-packages",
    setup(build) {
      build.onResolve({ filter: /^(core-js-pure|object-inspect)/ }, ({ path, importer, kind }) =>
        isInSdk(importer) ? build.resolve(path, { kind, resolveDir: tools.folder }) : undefined,
      );
    },
  };
}

/**
 * Replaces esbuild's advice, which is to change options that a project cannot reach.
 *
 * @param {Message} error
 * @returns {Message}
 */
function explainImport(error) {
  const name = /^Could not resolve "(.*)"$/.exec(error.text)?.[1];
  if (name === undefined) return error;
  if (isBuiltin(name)) {
    return {
      ...error,
      text: `"${name}" is part of Node, which Weir's sandbox does not have`,
      notes: [],
    };
  }
  if (/^[./]/.test(name)) return error;
  const text = "List the package in the dependencies of package.json, and install it.";
  return { ...error, notes: [{ text, location: null }] };
}

/**
 * @param {Message[]} messages
 * @param {"error" | "warning"} kind
 * @param {Tools} tools
 */
async function format(messages, kind, tools) {
  return (await tools.esbuild.formatMessages(messages, { kind })).join("");
}
