// The tenant's applications, with their health and lag.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { UNKNOWN, count } from "../lib/format.js";
import { live } from "../lib/poll.js";
import { badge, field, pager, table } from "../parts/blocks.js";
import { sentence } from "../parts/data.js";
import { countedSince, total } from "../parts/nodes.js";

/** @import { Status, Summary } from "../types.js" */

/** Each application that is shown costs a request, and a tenant has room for few at once. */
const PAGE = 20;
const AT_ONCE = 3;

/** @param {AbortSignal} signal */
export function applicationsPage(signal) {
  let page = 0;
  const turnTo = (/** @type {number} */ wanted) => {
    page = Math.max(0, wanted);
    list.refresh();
  };
  const filter = h("input", { type: "search", oninput: () => turnTo(0) });
  const pages = pager((step) => turnTo(page + step));

  async function render() {
    const all = /** @type {Summary[]} */ (await ask("apps", { signal }));
    const found = all.filter(({ name, state }) =>
      `${name} ${state}`.toLowerCase().includes(filter.value.trim().toLowerCase()),
    );
    page = Math.min(page, Math.max(0, Math.ceil(found.length / PAGE) - 1));
    const apps = found.slice(page * PAGE, (page + 1) * PAGE);
    pages.show(page, found.length > (page + 1) * PAGE);
    return table(await withStatus(apps, signal), {
      key: ({ name }) => name,
      none:
        all.length > 0
          ? "No application has such a name or state."
          : "There is no application yet. Deploy one with weir deploy.",
      columns: [
        ["Application", ({ name }) => h("a", { href: `#/apps/${name}` }, name)],
        ["Health", healthOf, "wide"],
        ["Version", ({ version }) => version, "number"],
        [
          "Tasks running",
          ({ tasks }) =>
            tasks ? `${tasks.filter((it) => it.state === "running").length} of ${tasks.length}` : UNKNOWN,
          "number",
        ],
        ["Lag", ({ lag }) => count(lag), "number"],
        ["Read", ({ nodes }) => (nodes ? total(nodes, "read") : UNKNOWN), "number"],
        ["Written", ({ nodes }) => (nodes ? total(nodes, "written") : UNKNOWN), "number"],
        ["Failed", ({ nodes }) => (nodes ? total(nodes, "failed") : UNKNOWN), "number"],
      ],
    });
  }

  const list = live(signal, render, 3000);
  return [
    h("header", { class: "title" }, h("h1", {}, "Applications"), field("Filter", filter)),
    h("div", { class: "card" }, list, pages),
  ];
}

/** @param {Summary & Partial<Status>} app */
function healthOf({ state, reason, nodes = [] }) {
  return [
    badge(state),
    reason && h("p", { class: "note" }, sentence(reason)),
    ...nodes.map((node) => h("p", { class: "note" }, `Counted ${countedSince(node, nodes)}`)),
  ];
}

/**
 * One whose status cannot be had keeps its summary.
 * @param {Summary[]} apps
 * @param {AbortSignal} signal
 */
async function withStatus(apps, signal) {
  /** @type {(Summary & Partial<Status>)[]} */
  const all = apps;
  const queue = all.values();
  const work = async () => {
    for (const app of queue) Object.assign(app, await ask(`apps/${app.name}`, { signal }).catch(() => undefined));
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  return all;
}
