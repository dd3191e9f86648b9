// Adds up what an application's nodes have counted, and says which of them are missing from that.

import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";

/** @import { Counts, NodeStatus } from "../types.js" */

/**
 * @param {NodeStatus[]} nodes
 * @param {keyof Counts} name
 */
export function total(nodes, name) {
  return atLeast(
    nodes,
    nodes.reduce((sum, { counts }) => sum + (counts?.[name] ?? 0), 0),
  );
}

/**
 * A sum over the nodes, marked as a lower bound if one of them gave no answer.
 * @param {NodeStatus[]} nodes
 * @param {number} sum
 */
export function atLeast(nodes, sum) {
  return nodes.some(({ error }) => error) ? `≥ ${count(sum)}` : count(sum);
}

/**
 * Completes "Records are counted".
 * @param {NodeStatus} node
 * @param {NodeStatus[]} nodes All of the application's.
 */
export function countedSince({ address, counted_since, error }, nodes) {
  const name = `node ${address ?? ""}`;
  if (error) return `without ${name}`;
  const since = counted_since === null ? "since it started" : `since ${time(counted_since)}`;
  return nodes.length > 1 ? `on ${name} ${since}` : since;
}

/**
 * A warning for each node that gave no answer.
 * @param {NodeStatus[]} nodes
 */
export function absences(nodes) {
  return nodes.map(({ address, error, stranded_tasks: tasks }) => {
    if (!error) return false;
    const missing = "Its counts, rates, log lines and failures are missing here.";
    const stranded =
      tasks.length > 0
        ? `No other node has taken over its tasks (${tasks.join(", ")}) yet. ` +
          "Their offsets and watermarks are as last committed, and their state cannot be read."
        : "It has no task now.";
    const text = `${error.replace(/^node/, "Node")}. ${missing} ${stranded}`;
    return h("p", { class: "refusal", "data-key": address ?? "" }, text);
  });
}
