// A live tail of one of the topics that an application writes: a sink's, or its dead letters.

import { ask } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { count, moment } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { card, field } from "../../parts/blocks.js";
import { headersOf, keyOf, valueOf } from "../../parts/data.js";
import { feed } from "../../parts/feed.js";

/** @import { Activity, App, Row } from "../../types.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function output(app, signal) {
  const [topics, controls, body] = [h("select", { onchange: follow }), h("div", { class: "aside" }), h("div")];
  let followed = { topic: "", life: new AbortController() };

  function follow() {
    if (topics.value === followed.topic) return;
    followed.life.abort();
    followed = { topic: topics.value, life: new AbortController() };
    const tail = tailOf(app, followed.topic, AbortSignal.any([signal, followed.life.signal]));
    controls.replaceChildren(...tail.controls);
    body.replaceChildren(tail.list);
  }

  async function listTopics() {
    const { graph, dead_letters } = /** @type {Activity} */ (await ask(`${app.path}/activity`, { signal }));
    const sinks = graph.filter(({ kind }) => kind === "sink").map(({ name }) => name);
    const options = [...new Set([...sinks, ...dead_letters])].map((topic) =>
      h("option", { value: topic, "data-key": topic }, sinks.includes(topic) ? topic : `${topic} (dead letters)`),
    );
    patch(topics, options);
    if (options.length > 0) follow();
    else patch(body, h("p", { class: "empty" }, "It writes no topic."));
  }

  poll(signal, listTopics, 10_000);
  return card("Output", [field("Topic", topics), controls], body);
}

/**
 * @param {App} app
 * @param {string} topic
 * @param {AbortSignal} signal
 */
function tailOf(app, topic, signal) {
  return feed(signal, {
    async fetch(after) {
      const answer = await ask(`${app.path}/tail`, { query: { topic, after }, signal });
      const { records, skipped, next } = /** @type {{ records: Row[], skipped: number, next: string }} */ (answer);
      return { items: records, missed: skipped, next };
    },
    none: "No record has come yet.",
    columns: [
      ["Timestamp (UTC)", ({ timestamp }) => moment(timestamp), "brief"],
      ["Key", keyOf],
      ["Value", (row) => [...valueOf(row), headersOf(row)], "wide"],
      ["Partition", ({ partition }) => partition, "number"],
      ["Offset", ({ offset }) => count(offset), "number"],
    ],
  });
}
