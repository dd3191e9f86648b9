// What the tenant uses, against its quotas.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { UNKNOWN, about, bytes, count, duration, rate } from "../lib/format.js";
import { live } from "../lib/poll.js";
import { rateMeter } from "../lib/rates.js";
import { card, table, tiles } from "../parts/blocks.js";
import { note } from "../parts/data.js";

/** @import { Int, Tenant } from "../types.js" */
/** @typedef {{ name: string, used?: number, quota: Int, format: (value: number) => string }} Use */

/** The server's word for no limit. */
const UNLIMITED = Number.MAX_SAFE_INTEGER;

/**
 * @param {string} tenant
 * @param {AbortSignal} signal
 */
export function usagePage(tenant, signal) {
  const measure = rateMeter();
  const body = live(signal, async () => {
    const { settings, applications, usage } = /** @type {Tenant} */ (await ask(`tenants/${tenant}`, { signal }));
    const [{ quotas }, rateOf] = [settings, measure(performance.now(), usage)];
    /** @type {Use[]} */
    const uses = [
      { name: "Applications", used: applications, quota: quotas.applications, format: count },
      { name: "Memory", used: usage.memory_bytes, quota: quotas.memory_bytes, format: bytes },
      { name: "State on disk", used: usage.state_bytes, quota: quotas.state_bytes, format: bytes },
      {
        name: "Output",
        used: rateOf("output_bytes"),
        quota: quotas.output_bytes_per_second,
        format: (it) => rate(it, bytes),
      },
      {
        name: "Log lines",
        used: rateOf("log_lines"),
        quota: quotas.log_lines_per_second,
        format: (it) => rate(it, about),
      },
    ];
    /** @type {[string, import("../lib/dom.js").Child][]} */
    const rights = [
      ["Topics that it may read", globs(settings.read)],
      ["Topics that it may write", globs(settings.write)],
      ["Most partitions", limit(quotas.partitions, count)],
      ["Longest call of a guest", limit(quotas.call_millis, duration)],
      ["CPU share", count(quotas.cpu_share)],
    ];
    return [
      card("Quotas", note("Applications count in the cluster, and the rest on this node."), meters(uses)),
      tiles([
        ["CPU time", duration(usage.cpu_seconds * 1000), "since this node started"],
        ["Output", bytes(usage.output_bytes), "since this node started"],
        ["Log lines", count(usage.log_lines), "since this node started"],
      ]),
      card(
        "Other limits",
        null,
        h(
          "dl",
          { class: "facts" },
          rights.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
        ),
      ),
    ];
  });
  return [h("header", { class: "title" }, h("h1", {}, "Usage")), body];
}

/** @param {Use[]} uses */
function meters(uses) {
  return table(uses, {
    key: ({ name }) => name,
    columns: [
      ["Resource", ({ name }) => name, "brief"],
      ["Share of quota", meter, "wide"],
      ["Used", ({ used, format }) => (used === undefined ? UNKNOWN : format(used)), "number"],
      ["Quota", ({ quota, format }) => limit(quota, format), "number"],
    ],
  });
}

/** @param {Use} use */
function meter({ name, used = 0, quota }) {
  const share = Math.min(1, used / Number(quota) || 0);
  const bar = h("span", { class: share >= 0.9 && "full", style: `width: ${(100 * share).toFixed(1)}%` });
  return h("div", { class: "meter", role: "meter", "aria-label": name, "aria-valuenow": Math.round(100 * share) }, bar);
}

/**
 * @param {Int} quota
 * @param {Use["format"]} format
 */
function limit(quota, format) {
  return Number(quota) >= UNLIMITED ? "No limit" : format(Number(quota));
}

/** @param {string[]} patterns */
function globs(patterns) {
  return patterns.length > 0 ? patterns.map((glob) => h("code", {}, glob)) : "None";
}
