// Asks before a change is made.

import { messageOf } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { button } from "./blocks.js";
import { note, sentence } from "./data.js";

/**
 * Opens a dialog. If `act` fails, it stays open and says why.
 * @param {{ title: string, detail: string, verb: string, act: () => Promise<unknown> }} change
 * @param {AbortSignal} signal
 */
export function confirm({ title, detail, verb, act }, signal) {
  const refusal = h("p", { class: "refusal", role: "alert" });
  const close = () => dialog.close();
  const agree = button(verb, () => void attempt(), { class: "primary" });
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { class: "card stack", "aria-label": title, onclose: () => dialog.remove() },
    h("h2", {}, title),
    h("p", {}, detail),
    note(`Tenant ${session()?.tenant ?? ""}`),
    refusal,
    h("div", { class: "actions" }, button("Cancel", close, { autofocus: true }), agree),
  );

  async function attempt() {
    if (agree.ariaDisabled) return;
    agree.ariaDisabled = "true";
    patch(refusal);
    await act().then(close, (/** @type {unknown} */ error) => patch(refusal, sentence(messageOf(error))));
    agree.ariaDisabled = null;
  }

  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
}
