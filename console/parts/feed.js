// A list that grows at its top, and that the reader can hold still.

import { patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/poll.js";
import { button, table } from "./blocks.js";
import { note } from "./data.js";

const KEPT = 200;

/**
 * @template Item
 * @param {AbortSignal} signal
 * @param {object} source
 * @param {(after?: string) => Promise<{ items: Item[], missed: number, next: string }>} source.fetch
 * @param {import("./blocks.js").Column<Item>[]} source.columns
 * @param {string} source.none
 */
export function feed(signal, { fetch, columns, none }) {
  /** @type {{ item: Item, serial: number }[]} */
  let entries = [];
  /** @type {string | undefined} */
  let after;
  let [serial, missed, isFrozen] = [0, 0, false];

  /** @type {import("./blocks.js").Column<(typeof entries)[number]>[]} */
  const shown = columns.map(([heading, cell, style]) => [heading, ({ item }) => cell(item), style]);
  const gap = note("");

  async function advance() {
    const answer = await fetch(after);
    if (isFrozen) return;
    const fresh = answer.items.slice(-KEPT).map((item) => ({ item, serial: serial++ }));
    if (after !== undefined) missed += answer.missed + answer.items.length - fresh.length;
    entries = [...fresh.reverse(), ...entries].slice(0, KEPT);
    after = answer.next;
    patch(gap, missed > 0 && `About ${count(missed)} passed over`);
  }

  const render = async () => {
    if (!isFrozen) await advance();
    return table(entries, { key: (entry) => entry.serial, columns: shown, none });
  };
  const list = live(signal, render, 1000);
  const freeze = button("Freeze", () => {
    isFrozen = !isFrozen;
    patch(freeze, isFrozen ? "Follow" : "Freeze");
  });
  return { list, controls: [gap, freeze] };
}
