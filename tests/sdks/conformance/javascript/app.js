// The TypeScript guest, from a JavaScript source, and one failure whose line is in this file.

import { processor } from "weir";

export * from "../typescript/app.ts";

export const failInJavascript = processor(() => {
  throw new Error("told to fail: é");
});
