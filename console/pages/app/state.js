// Browses a store's committed state. The page that is shown is read again and again, and says when it last was.

import { ask, messageOf } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { moment, time } from "../../lib/format.js";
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
  /** @type {{ stores: string, life: AbortController } | undefined} */
  let shown;
  // A new version may have other stores.
  poll(signal, async () => {
    const { stores } = await app.status();
    if (shown?.stores === stores.join()) return;
    shown?.life.abort();
    shown = { stores: stores.join(), life: new AbortController() };
    element.replaceChildren(
      stores.length > 0
        ? browser(app, stores, AbortSignal.any([signal, shown.life.signal]))
        : card("State", null, h("p", { class: "empty" }, "It has no store.")),
    );
  });
  return element;
}

/**
 * @param {App} app
 * @param {string[]} stores
 * @param {AbortSignal} signal
 */
function browser(app, stores, signal) {
  /** The store, key and page that are asked for, and the cursor of each page that is known. */
  let search = { store: stores[0] ?? "", key: "", page: 0, cursors: [""] };
  /** @type {typeof search | undefined} */
  let shown;

  const store = h(
    "select",
    { onchange: lookUp },
    stores.map((name) => h("option", {}, name)),
  );
  const key = h("input", { type: "search", placeholder: "All keys", spellcheck: "false" });
  const [age, refusal, rows] = [h("span", { class: "note" }), h("p", { class: "refusal", role: "alert" }), h("div")];
  const pages = pager((step) => {
    search = { ...search, page: (shown?.page ?? 0) + step };
    refresh();
  });

  /** @param {Event} event */
  function lookUp(event) {
    event.preventDefault();
    search = { store: store.value, key: key.value, page: 0, cursors: [""] };
    pages.show(0, false);
    refresh();
  }

  async function read() {
    const asked = search;
    const query = { key: asked.key, limit: String(PAGE), page: asked.cursors[asked.page] };
    try {
      const answer = await ask(`${app.path}/stores/${encodeURIComponent(asked.store)}`, { query, signal });
      if (asked === search) show(/** @type {{ rows: Row[], next: string | null }} */ (answer));
    } catch (error) {
      if (asked === search) refuse(error);
    }
  }

  /** @param {{ rows: Row[], next: string | null }} answer */
  function show({ rows: found, next }) {
    const { key, page, cursors } = (shown = search);
    cursors[page + 1] = next ?? "";
    pages.show(page, next !== null);
    const none = key ? "The store has no such key." : page > 0 ? "There are no more." : "The store is empty.";
    patch(rows, list(found, none));
    patch(age, `Read at ${time(Date.now())}`);
    patch(refusal);
  }

  /**
   * Rows that were read before stay, with their age, unless they answer another question.
   * @param {unknown} error
   */
  function refuse(error) {
    const isKept = shown === search;
    if (!isKept) [rows, age].forEach((element) => patch(element));
    patch(refusal, sentence(messageOf(error)), isKept && "\nWhat is below is not up to date.");
  }

  const refresh = poll(signal, read);
  const form = h(
    "form",
    { class: "aside", onsubmit: lookUp },
    field("Store", store),
    field("Key", key),
    h("button", {}, "Look up"),
  );
  return card("State", [age, form], refusal, rows, pages);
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
    key: (row) => JSON.stringify([row.key, row.key_base64, row.window_start, row.partition]),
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
