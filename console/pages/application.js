// What stands around an application's tabs: its name, its state, pausing, and the nodes that do not answer.

import { ask } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { mayDeploy } from "../lib/session.js";
import { badge, button, navLink } from "../parts/blocks.js";
import { confirm } from "../parts/confirm.js";
import { note } from "../parts/data.js";
import { absences } from "../parts/nodes.js";
import { failures } from "./app/failures.js";
import { logs } from "./app/logs.js";
import { output } from "./app/output.js";
import { overview } from "./app/overview.js";
import { state } from "./app/state.js";
import { tasks } from "./app/tasks.js";
import { versions } from "./app/versions.js";

/** @import { App, Status } from "../types.js" */

const TABS = Object.entries({ overview, tasks, state, output, logs, failures, versions });

const CHANGES = {
  pause: {
    verb: "Pause",
    route: "pause",
    detail: "It commits, and then reads nothing until it is resumed. Its state can still be browsed.",
  },
  resume: { verb: "Resume", route: "resume", detail: "It reads on from its last commit." },
  retry: { verb: "Retry", route: "resume", detail: "It is started again now, from its last commit." },
};

/**
 * An application that has failed is started again and again until it is paused.
 * @param {Status} status
 */
function offered({ state, is_paused }) {
  if (!mayDeploy()) return [];
  if (is_paused) return [CHANGES.resume];
  return state === "failed" ? [CHANGES.retry, CHANGES.pause] : [CHANGES.pause];
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function applicationPage(name, signal) {
  const [standing, absent, nav, body] = [
    h("div", { class: "standing" }),
    h("div", { class: "absences", role: "alert" }),
    h("nav", { class: "tabs", "aria-label": name }),
    h("div"),
  ];
  /** @type {PromiseWithResolvers<Status>} */
  const first = Promise.withResolvers();
  /** @type {Status | undefined} */
  let latest;
  /** @type {App} */
  const app = { name, path: `apps/${name}`, status: async () => latest ?? first.promise };

  const refresh = poll(signal, async () => {
    latest = /** @type {Status} */ (await ask(app.path, { signal }));
    first.resolve(latest);
    // Pause and Resume are one button, which keeps the focus when it turns into the other.
    const buttons = offered(latest).map(({ verb }) =>
      button(verb, change, { "data-key": verb === CHANGES.retry.verb && verb }),
    );
    patch(standing, badge(latest.state), note(`Version ${latest.version}`), buttons);
    patch(absent, absences(latest.nodes));
  });

  /** @param {Event} event */
  function change({ currentTarget }) {
    const label = /** @type {Element} */ (currentTarget).textContent;
    const chosen = Object.values(CHANGES).find(({ verb }) => verb === label);
    if (!chosen) return;
    const act = () => ask(`${app.path}/${chosen.route}`, { body: {} }).then(refresh);
    confirm({ ...chosen, title: `${chosen.verb} ${name}?`, act }, signal);
  }

  let life = new AbortController();
  signal.addEventListener("abort", () => life.abort());

  /** @param {string} wanted */
  function open(wanted) {
    const [tab, render] = TABS.find(([tab]) => tab === wanted) ?? ["overview", overview];
    life.abort();
    life = new AbortController();
    patch(
      nav,
      TABS.map(([it]) => navLink(`#/apps/${name}/${it}`, it.charAt(0).toUpperCase() + it.slice(1), it === tab)),
    );
    body.replaceChildren(render(app, life.signal));
  }

  return { content: [h("header", { class: "title" }, h("h1", {}, name), standing), absent, nav, body], open };
}
