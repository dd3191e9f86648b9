// Browses a store's committed state. A page stands still until it is asked for again.

import { ask, messageOf } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { card, field, pager, table } from "../../parts/blocks.js";
import { keyOf, sentence, valueOf } from "../../parts/data.js";

/** @import { Column } from "../../parts/blocks.js" */
/** @import { App, Row } from "../../types.js" */

const PAGE = 25;

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function state(app, signal) {
  const element = h("div");
  const fill = async () => {
    const { stores, state } = await app.status();
    const why = ["running", "paused"].includes(state) ? "It has no store." : `It cannot be read while it is ${state}.`;
    if (stores.length > 0) element.replaceChildren(browser(app, stores, signal));
    else patch(element, card("State", null, h("p", { class: "empty" }, why)));
  };
  // Until it has stores to choose from.
  poll(signal, async () => element.querySelector("form") ?? fill());
  return element;
}

/**
 * @param {App} app
 * @param {string[]} stores
 * @param {AbortSignal} signal
 */
function browser(app, stores, signal) {
  /** The store and key that were asked for, and the cursor of each page that is known. */
  let search = { store: "", key: "", cursors: [""] };
  let [page, turns] = [0, 0];

  const store = h(
    "select",
    { onchange: lookUp },
    stores.map((name) => h("option", {}, name)),
  );
  const key = h("input", { type: "search", placeholder: "All keys", spellcheck: "false" });
  const [rows, pages] = [h("div"), pager((step) => void show(page + step))];

  /** @param {Event} [event] */
  function lookUp(event) {
    event?.preventDefault();
    search = { store: store.value, key: key.value, cursors: [""] };
    pages.show(0, false);
    void show(0);
  }

  /** @param {number} wanted */
  async function show(wanted) {
    const turn = ++turns;
    const query = { key: search.key, limit: String(PAGE), page: search.cursors[wanted] };
    try {
      const answer = await ask(`${app.path}/stores/${encodeURIComponent(search.store)}`, { query, signal });
      if (turn !== turns) return;
      const { rows: found, next } = /** @type {{ rows: Row[], next: string | null }} */ (answer);
      page = wanted;
      search.cursors[page + 1] = next ?? "";
      pages.show(page, next !== null);
      rows.replaceChildren(
        list(
          found,
          search.key ? "The store has no such key." : page > 0 ? "There are no more." : "The store is empty.",
        ),
      );
    } catch (error) {
      if (turn === turns) rows.replaceChildren(h("p", { class: "refusal", role: "alert" }, sentence(messageOf(error))));
    }
  }

  lookUp();
  const form = h(
    "form",
    { class: "aside", onsubmit: lookUp },
    field("Store", store),
    field("Key", key),
    h("button", {}, "Look up"),
  );
  return card("State", form, rows, pages);
}

/**
 * @param {Row[]} rows
 * @param {string} none
 */
function list(rows, none) {
  /** @type {Column<Row>} */
  const window = [
    "Window (UTC)",
    (row) => [h("p", {}, moment(row.window_start)), h("p", {}, moment(row.window_end))],
    "brief",
  ];
  return table(rows, {
    key: (row) => rows.indexOf(row),
    none,
    columns: [
      ["Key", keyOf],
      ["Value", valueOf, "wide"],
      ...(rows.some((row) => row.window_start !== undefined) ? [window] : []),
      ["Timestamp (UTC)", ({ timestamp }) => moment(timestamp), "brief"],
      ["Partition", ({ partition }) => partition, "number"],
    ],
  });
}
