// A live tail of what an application's guests, and Weir, say about it.

import { ask } from "../../lib/api.js";
import { moment } from "../../lib/format.js";
import { badge, card } from "../../parts/blocks.js";
import { note, text } from "../../parts/data.js";
import { feed } from "../../parts/feed.js";

/** @import { App, Line } from "../../types.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function logs(app, signal) {
  const { list, controls } = feed(signal, {
    async fetch(after) {
      const answer = await ask(`${app.path}/logs`, { query: { after }, signal });
      const { lines, missed, next } = /** @type {{ lines: Line[], missed: number, next: string }} */ (answer);
      return { items: lines, missed, next };
    },
    none: "Nothing has been logged yet.",
    columns: [
      ["Time (UTC)", ({ time }) => moment(time), "brief"],
      ["Level", ({ level }) => badge(level)],
      [
        "From",
        ({ step, partition }) => (step === null ? note("Weir") : [step, partition !== null && note(`/${partition}`)]),
        "brief",
      ],
      ["Message", ({ message }) => text(message), "wide"],
    ],
  });
  return card("Logs", controls, list);
}
