// An application's history, and the way back to an earlier version.

import { ask } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { UNKNOWN, moment } from "../../lib/format.js";
import { live } from "../../lib/poll.js";
import { mayDeploy } from "../../lib/session.js";
import { badge, button, card, table } from "../../parts/blocks.js";
import { confirm } from "../../parts/confirm.js";
import { note, text } from "../../parts/data.js";

/** @import { App, SettingChange, Version } from "../../types.js" */

/** A version's further changes are folded. */
const CHANGES_SHOWN = 5;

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
        : mayDeploy() &&
          button("Roll back", () => rollBack(version), { "aria-label": `Roll back to version ${version}` });
    return table(history, {
      key: ({ version }) => version,
      columns: [
        ["Version", ({ version }) => h("b", {}, version)],
        ["Time (UTC)", ({ at }) => moment(at), "brief"],
        ["Change", (it) => [causeOf(it), changesOf(it, history[history.indexOf(it) + 1])].flat(), "wide"],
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
  if (typeof cause === "string") return h("p", {}, cause === "reset" ? "Reset" : "Deploy");
  const { to, failure } = cause.rollback;
  return [h("p", {}, `Rollback to version ${to}`), failure && text(failure)];
}

/**
 * @param {Version} version
 * @param {Version | undefined} before
 */
function changesOf({ changes, components }, before) {
  if (!changes || !before) return [];
  const rebuilt = Object.keys(components).filter((path) => before.components[path] !== components[path]);
  const all = [...rebuilt.map((path) => h("p", {}, text(path), " ", note("has new code"))), ...changes.map(change)];
  const rest = all.slice(CHANGES_SHOWN);
  if (all.length === 0) return note(`The same code and settings as version ${before.version}`);
  return [
    ...all.slice(0, CHANGES_SHOWN),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest),
  ];
}

/** @param {SettingChange} setting */
function change({ key, kind, old, new: fresh }) {
  const value = (/** @type {string} */ word, /** @type {string | null} */ it) =>
    it === null ? [] : [" ", note(word), " ", text(it)];
  const values = kind === "changed" ? [value("from", old), value("to", fresh)] : value("with", old ?? fresh);
  return h("div", {}, text(key), " ", note(kind), values);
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
