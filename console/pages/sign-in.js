// Takes a token, and finds out whose it is.

import { messageOf, roleOf, tenantsOf } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { signIn } from "../lib/session.js";
import { field } from "../parts/blocks.js";
import { sentence } from "../parts/data.js";
import { brand } from "../parts/top-bar.js";

/** @param {string} why The last session ended. */
export function signInPage(why) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const refusal = h("p", { class: "refusal", role: "alert" }, why);
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    enter(input.value.trim()).catch((/** @type {unknown} */ error) => {
      patch(refusal, messageOf(error));
      input.select();
    });
  };
  const form = h(
    "form",
    { class: "card stack", onsubmit },
    h("h1", {}, "Sign in"),
    field("Token", input),
    refusal,
    h("button", { class: "primary" }, "Sign in"),
    h(
      "p",
      { class: "note" },
      sentence("`weir token create` makes a token. It is kept in this tab until you sign out or close it."),
    ),
  );
  return h("main", { class: "sign-in stack" }, brand(), form);
}

/** @param {string} token */
async function enter(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("That is not a token.");
  const names = (await tenantsOf(token)).map(({ name }) => name);
  const tenant = names.includes("default") ? "default" : (names[0] ?? "default");
  signIn({ token, tenant, role: await roleOf(token) });
}
