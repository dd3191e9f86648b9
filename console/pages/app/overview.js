// What an application is doing now, and what its output waits for.

import { ask } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, duration, rate } from "../../lib/format.js";
import { live } from "../../lib/poll.js";
import { rateMeter } from "../../lib/rates.js";
import { card, table, tiles } from "../../parts/blocks.js";
import { chart } from "../../parts/chart.js";
import { note, sentence } from "../../parts/data.js";
import { graph } from "../../parts/graph.js";
import { atLeast, countedSince, total } from "../../parts/nodes.js";

/** @import { Activity, App, Beat } from "../../types.js" */

/** A chart has so many points, each of so many seconds. */
const POINTS = 99;
const SECONDS = 3;
const TIMES = ["5 min ago", "now"];

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function overview(app, signal) {
  const measure = rateMeter();
  return live(signal, async () => {
    const activity = /** @type {Activity} */ (await ask(`${app.path}/activity`, { signal }));
    const [{ lag }, { nodes, records, reasons }] = [await app.status(), activity];
    const rateOf = measure(activity.now, records, nodes.map((it) => it.counted_since).join());
    const read = activity.graph.reduce((sum, it) => sum + (it.kind === "source" ? (records[it.id] ?? 0) : 0), 0);
    const coverage = nodes.map((it) => countedSince(it, nodes)).join("; ");
    return [
      card(
        "Why is there no output?",
        null,
        h(
          "ul",
          { class: "reasons" },
          reasons.map((it) => h("li", {}, sentence(it))),
        ),
      ),
      tiles([
        ["Lag", count(lag), "offsets still to read"],
        ["Read", atLeast(nodes, read), "from sources"],
        ["Written", total(nodes, "written"), "to sinks"],
        ["Late", total(nodes, "late"), "for a window or a join"],
        ["Failed", total(nodes, "failed"), "skipped or dead-lettered"],
      ]),
      h("p", { class: "note coverage" }, `Records are counted ${coverage}. That holds for the graph and charts too.`),
      card(
        "Topology",
        note("Records a second. A dashed edge is a repartition."),
        graph(activity, rateOf),
        steps(activity, rateOf),
      ),
      h("div", { class: "pair" }, charts(activity)),
    ];
  });
}

/**
 * @param {Activity} activity
 * @param {(id: string) => number | undefined} rateOf
 */
function steps({ graph, records }, rateOf) {
  const all = table(graph, {
    key: ({ id }) => id,
    columns: [
      ["Name", ({ name }) => name],
      ["Kind", ({ kind }) => kind],
      ["From", ({ from }) => from.map(({ id }) => id.replace(/^\w+:/, "")).join(", ")],
      ["Does", ({ details }) => details.join("; "), "wide"],
      ["Rate", ({ id, is_counted }) => (is_counted ? rate(rateOf(id)) : ""), "number"],
      ["Records", ({ id, is_counted }) => (is_counted ? count(records[id] ?? 0) : ""), "number"],
    ],
  });
  return h("details", { class: "more" }, h("summary", {}, "As a table"), all);
}

/** @param {Activity} activity */
function charts({ now, pulse }) {
  // The span that has not ended would show as a dip.
  const first = Math.floor(now / 1000 / SECONDS) - POINTS;
  const bySpan = Map.groupBy(pulse, ({ second }) => Math.floor(second / SECONDS) - first);
  const spans = Array.from({ length: POINTS }, (_, index) => bySpan.get(index) ?? []);
  const all = (/** @type {Beat[]} */ beats, /** @type {keyof Beat} */ name) => beats.map((beat) => Number(beat[name]));
  const sum = (/** @type {Beat[]} */ beats, /** @type {keyof Beat} */ name) =>
    all(beats, name).reduce((a, b) => a + b, 0);
  const sampled = spans.map((beats) => (sum(beats, "samples") > 0 ? beats : undefined));
  const throughput = [
    { name: "Read", points: spans.map((beats) => sum(beats, "read") / SECONDS) },
    { name: "Written", points: spans.map((beats) => sum(beats, "written") / SECONDS) },
  ];
  const latency = [
    { name: "Mean", points: sampled.map((beats) => beats && sum(beats, "latency_sum") / sum(beats, "samples")) },
    { name: "Highest", points: sampled.map((beats) => beats && Math.max(...all(beats, "latency_max"))) },
  ];
  return [chart("Throughput", throughput, (it) => rate(it), TIMES), chart("Latency", latency, duration, TIMES)];
}
