// An application's tasks and standbys, by the node that has them.

import { h } from "../../lib/dom.js";
import { UNKNOWN, count, moment } from "../../lib/format.js";
import { live } from "../../lib/poll.js";
import { badge, card, table } from "../../parts/blocks.js";
import { note } from "../../parts/data.js";

/** @import { App, Task } from "../../types.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function tasks(app, signal) {
  const render = async () => {
    const { tasks, standbys, nodes: all } = await app.status();
    const idle = { state: "standby", clock: null, version: null, migrating: false, restored: null, inputs: [] };
    const headingOf = (/** @type {Task} */ { id, node }) => {
      const absent = all.find((it) => it.stranded_tasks.includes(id))?.address;
      if (node) return `Node ${node}`;
      return absent ? `Last on node ${absent}, which gives no answer` : "On no node that answers";
    };
    const nodes = Map.groupBy([...tasks, ...standbys.map((it) => ({ ...idle, ...it }))], headingOf);
    if (nodes.size === 0) return card("Tasks", null, h("p", { class: "empty" }, "It has no task now."));
    return [...nodes].map(([heading, own]) => card(heading, null, list(own)));
  };
  return live(signal, render, 500);
}

/** @param {Task[]} tasks */
function list(tasks) {
  return table(tasks, {
    key: ({ id, state }) => (state === "standby" ? `${id} standby` : id),
    columns: [
      ["Task", ({ id }) => h("code", {}, id)],
      ["State", stateOf],
      ["Reads", ({ inputs }) => inputs.map(position), "wide"],
      ["Watermark (UTC)", ({ clock }) => moment(clock), "brief"],
      ["Version", ({ version }) => version ?? UNKNOWN, "number"],
      ["Lag", ({ lag }) => count(lag), "number"],
    ],
  });
}

/** @param {Task} task */
function stateOf({ state, migrating, restored }) {
  const progress = restored && h("p", { class: "note" }, `${count(restored.done)} of ${count(restored.total)}`);
  return [badge(migrating ? "migrating" : (state ?? "unknown")), progress];
}

/** @param {Task["inputs"][number]} input */
function position({ topic, partition, offset, end }) {
  return h("p", {}, h("code", {}, topic), " ", note(`partition ${partition}, at ${count(offset)} of ${count(end)}`));
}
