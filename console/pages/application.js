// What stands around an application's tabs: its name, its state, and pausing.

import { ask } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { badge, button, navLink } from "../parts/blocks.js";
import { confirm } from "../parts/confirm.js";
import { note } from "../parts/data.js";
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
    detail: "It commits, and then reads nothing until it is resumed. Its state can still be browsed.",
  },
  resume: { verb: "Resume", detail: "It reads on from its last commit." },
};

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function applicationPage(name, signal) {
  const [standing, nav, body] = [
    h("div", { class: "standing" }),
    h("nav", { class: "tabs", "aria-label": name }),
    h("div"),
  ];
  /** @type {PromiseWithResolvers<Status>} */
  const first = Promise.withResolvers();
  /** @type {Status | undefined} */
  let latest;
  /** @type {App} */
  const app = { name, path: `apps/${name}`, status: async () => latest ?? first.promise };

  const offered = () => (latest?.state === "paused" || latest?.state === "failed" ? "resume" : "pause");
  const refresh = poll(signal, async () => {
    latest = /** @type {Status} */ (await ask(app.path, { signal }));
    first.resolve(latest);
    patch(standing, badge(latest.state), note(`Version ${latest.version}`), button(CHANGES[offered()].verb, change));
  });

  function change() {
    const route = offered();
    const act = () => ask(`${app.path}/${route}`, { body: {} }).then(refresh);
    confirm({ ...CHANGES[route], title: `${CHANGES[route].verb} ${name}?`, act }, signal);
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

  return { content: [h("header", { class: "title" }, h("h1", {}, name), standing), nav, body], open };
}
