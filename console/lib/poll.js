// Keeps a page up to date, one request at a time, and only while it can be seen.

import { Silence, lastHeard, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { time } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Trouble
 * @property {unknown} error
 * @property {number} [shownAt] When its part of the page was last brought up to date.
 */

/** Work that takes more milliseconds than this is reported while it goes on. */
const SLOW = 5000;

/** Says why what is shown may be out of date. */
export const troubleBanner = h("div", { class: "trouble", role: "alert" });

/** @type {Map<unknown, Trouble>} */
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
  /** @type {number | undefined} */
  let shownAt;

  async function run() {
    clearTimeout(timer);
    isOwed = isBusy;
    if (isBusy || signal.aborted || document.hidden) return;
    isBusy = true;
    const watchdog = setTimeout(() => complain("The server is slow to answer."), SLOW);
    await work().then(recover, complain);
    clearTimeout(watchdog);
    finish();
  }

  function recover() {
    shownAt = Date.now();
    report(work);
  }

  /** @param {unknown} error */
  function complain(error) {
    if (!signal.aborted) report(work, { error, shownAt });
  }

  function finish() {
    isBusy = false;
    timer = setTimeout(refresh, isOwed ? 0 : pause);
  }

  const refresh = () => void run();
  document.addEventListener("visibilitychange", refresh, { signal });
  signal.addEventListener("abort", () => report(work));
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
 * @param {Trouble} [trouble]
 */
function report(source, trouble) {
  if (trouble) troubles.set(source, trouble);
  else troubles.delete(source);
  const all = [...troubles.values()];
  const isSilent = all.some(({ error }) => error instanceof Silence);
  patch(
    troubleBanner,
    (isSilent ? [silence()] : complaints(all)).map((text) => h("p", {}, text)),
  );
  document.body.classList.toggle("stale", isSilent || all.some(({ shownAt }) => shownAt !== undefined));
}

function silence() {
  const heardAt = lastHeard();
  const age = heardAt ? ` All that is shown is from ${time(heardAt)} or before.` : "";
  return `The server does not answer. It is the node at ${location.origin}.${age}`;
}

/** @param {Trouble[]} all */
function complaints(all) {
  return [...Map.groupBy(all, ({ error }) => messageOf(error))].map(([text, alike]) => {
    const oldest = Math.min(...alike.map(({ shownAt }) => shownAt ?? Infinity));
    return oldest < Infinity ? `${text.replace(/\.?$/, ".")} What is shown is from ${time(oldest)}.` : text;
  });
}
