// The capsules that an application's failures have left, to download.

import { ask, messageOf, request } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { live } from "../../lib/poll.js";
import { mayDeploy } from "../../lib/session.js";
import { button, card, table } from "../../parts/blocks.js";
import { sentence, text } from "../../parts/data.js";

/** @import { App, Capsule } from "../../types.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function failures(app, signal) {
  const refusal = h("p", { class: "refusal", role: "alert" });

  /** @param {string} id */
  async function download(id) {
    patch(refusal);
    try {
      const response = await request(`${app.path}/capsules/${encodeURIComponent(id)}`);
      const href = URL.createObjectURL(await response.blob());
      h("a", { href, download: `${id}.capsule.json` }).click();
      signal.addEventListener("abort", () => URL.revokeObjectURL(href));
    } catch (error) {
      patch(refusal, sentence(messageOf(error)));
    }
  }

  /** @type {import("../../parts/blocks.js").Column<Capsule>} */
  const downloads = [
    "Capsule",
    ({ id }) => button("Download", () => download(id), { "aria-label": `Download capsule ${id}` }),
  ];
  const list = live(signal, async () =>
    table(/** @type {Capsule[]} */ (await ask(`${app.path}/capsules`, { signal })), {
      key: ({ id }) => id,
      none: "No guest's failure has left a capsule.",
      columns: [
        ["Time (UTC)", ({ at }) => moment(at), "brief"],
        ["Version", ({ version }) => version, "number"],
        ["Failure", ({ failure }) => text(failure), "wide"],
        ...(mayDeploy() ? [downloads] : []),
      ],
    }),
  );
  const hint = h(
    "span",
    { class: "note" },
    mayDeploy()
      ? sentence("`weir reproduce FILE` runs a capsule's failure again, with no broker.")
      : "Only a token that may deploy can download a capsule.",
  );
  return card("Failures", hint, refusal, list);
}
