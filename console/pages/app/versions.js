// An application's history, and the way back to an earlier version.

import { ask } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { UNKNOWN, moment } from "../../lib/format.js";
import { live } from "../../lib/poll.js";
import { badge, button, card, table } from "../../parts/blocks.js";
import { confirm } from "../../parts/confirm.js";
import { note, text } from "../../parts/data.js";

/** @import { App, Version } from "../../types.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function versions(app, signal) {
  /** @param {number} to */
  function rollBack(to) {
    const detail = "That version is deployed again, as a new one. State, and what has been written, stay as they are.";
    const act = () => ask(`${app.path}/rollback`, { body: { to } }).then(list.refresh);
    confirm({ title: `Roll ${app.name} back to version ${to}?`, detail, verb: "Roll back", act }, signal);
  }

  const list = live(signal, async () => {
    const history = /** @type {Version[]} */ (await ask(`${app.path}/history`, { signal }));
    const action = (/** @type {Version} */ { version }) =>
      version === history[0]?.version
        ? badge("current")
        : button("Roll back", () => rollBack(version), { "aria-label": `Roll back to version ${version}` });
    return table(history, {
      key: ({ version }) => version,
      columns: [
        ["Version", ({ version }) => h("b", {}, version)],
        ["Time (UTC)", ({ at }) => moment(at), "brief"],
        ["Cause", causeOf, "wide"],
        ["By", ({ by }) => h("code", {}, by), "brief"],
        ["Components", componentsOf, "brief"],
        ["Action", action],
      ],
    });
  });
  return card("Versions", note("The last 20"), list);
}

/** @param {Version} version */
function causeOf({ cause }) {
  if (typeof cause === "string") return cause === "reset" ? "Reset" : "Deploy";
  const { to, failure } = cause.rollback;
  return [h("p", {}, `Rollback to version ${to}`), failure && text(failure)];
}

/** @param {Version} version */
function componentsOf({ components }) {
  const all = Object.entries(components).map(([path, digest]) =>
    h(
      "p",
      { title: `${path}\nSHA-256 ${digest}` },
      `${path.split("/").at(-1) ?? ""} `,
      h("code", { class: "note" }, digest.slice(0, 12)),
    ),
  );
  return all.length > 0 ? all : UNKNOWN;
}
