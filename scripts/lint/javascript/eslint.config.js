// `run` copies this to the folder that holds the tools, where its imports can be found.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/.weir/", "target/", "dist/"] },
  js.configs.recommended,
  ts.configs.strictTypeChecked,
  {
    languageOptions: {
      parserOptions: {
        project: ["guests", "build", "console", "browser"].map((name) => `tsconfig.${name}.json`),
        tsconfigRootDir: import.meta.dirname,
      },
    },
    rules: {
      // tsc finds these, and knows which globals there are.
      "no-undef": "off",
      "@typescript-eslint/no-confusing-void-expression": [
        "error",
        { ignoreVoidReturningFunctions: true, ignoreArrowShorthand: true },
      ],
      // Indexes are checked, and the host's lists are of lengths that `wit/` promises.
      "@typescript-eslint/no-non-null-assertion": "off",
      // `json<T>()` is a cast on purpose.
      "@typescript-eslint/no-unnecessary-type-parameters": "off",
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      // Nothing else brings ambient declarations into a user's project.
      "@typescript-eslint/triple-slash-reference": "off",
    },
  },
  {
    files: ["tests/console/*.js"],
    rules: {
      // The runner waits for these.
      "@typescript-eslint/no-floating-promises": [
        "error",
        { allowForKnownSafeCalls: [{ from: "package", package: "node:test", name: ["suite", "test"] }] },
      ],
    },
  },
  {
    files: ["scripts/lint/javascript/*.js"],
    extends: [ts.configs.disableTypeChecked],
  },
);
