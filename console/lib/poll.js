// Keeps a page up to date, one request at a time, and only while it can be seen.

import { messageOf } from "./api.js";
import { h, patch } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** Says why what is shown may be out of date. */
export const troubleBanner = h("div", { class: "trouble", role: "alert" });

/** @type {Map<unknown, string>} */
const troubles = new Map();

/**
 * Does `work` now, and again `pause` milliseconds after each time, until `signal` is aborted.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 * @returns {() => void} Has the next time come as soon as it can.
 */
export function poll(signal, work, pause = 2000) {
  let timer = 0;
  let isBusy = false;
  let isOwed = false;

  async function run() {
    clearTimeout(timer);
    isOwed = isBusy;
    if (isBusy || signal.aborted || document.hidden) return;
    isBusy = true;
    finish(await work().then(() => "", messageOf));
  }

  /** @param {string} trouble */
  function finish(trouble) {
    isBusy = false;
    report(work, signal.aborted ? "" : trouble);
    timer = setTimeout(refresh, isOwed ? 0 : pause);
  }

  const refresh = () => void run();
  document.addEventListener("visibilitychange", refresh, { signal });
  signal.addEventListener("abort", () => report(work, ""));
  refresh();
  return refresh;
}

/**
 * An element that shows what `render` last gave.
 * @param {AbortSignal} signal
 * @param {() => Promise<Child>} render
 * @param {number} [pause]
 */
export function live(signal, render, pause) {
  const element = h("div", { class: "stack" });
  const refresh = poll(signal, async () => patch(element, await render()), pause);
  return Object.assign(element, { refresh });
}

/**
 * @param {unknown} source
 * @param {string} trouble
 */
function report(source, trouble) {
  if (trouble) troubles.set(source, trouble);
  else troubles.delete(source);
  patch(
    troubleBanner,
    [...new Set(troubles.values())].map((text) => h("p", {}, text)),
  );
}
