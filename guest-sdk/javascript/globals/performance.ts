// The engine counts from a moment of the build, on a clock that is not the host's.

import { whenStarted } from "../runtime/start.js";

const engine = globalThis.performance;
let origin = 0;

whenStarted(() => {
  origin = engine.now();
});

export const performance: Performance = { now: () => engine.now() - origin };
