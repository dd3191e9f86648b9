// The bar above every page: the sections, the tenant, and the way out.

import { tenantsOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { signIn, signOut } from "../lib/session.js";
import { button, field } from "./blocks.js";

/** @import { Session } from "../lib/session.js" */

export function brand() {
  return h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "Weir");
}

/**
 * @param {Session} user
 * @param {HTMLElement} nav
 */
export function topBar(user, nav) {
  const tenant = h("span", { class: "tenant" }, h("span", {}, "Tenant"), h("b", {}, user.tenant));
  // If this fails, so do the page's own requests, and they say why.
  offerTenants(user, tenant).catch(() => undefined);
  const leave = button("Sign out", () => {
    history.replaceState(null, "", location.pathname);
    signOut();
  });
  return h("header", { class: "top" }, brand(), nav, h("div", { class: "aside" }, tenant, leave));
}

/**
 * Lets the operator choose whom to act for.
 * @param {Session} user
 * @param {HTMLElement} place
 */
async function offerTenants({ token, tenant }, place) {
  const names = new Set([...(await tenantsOf(token)).map(({ name }) => name), tenant]);
  if (names.size < 2) return;
  const choice = h(
    "select",
    {},
    [...names].map((name) => h("option", { selected: name === tenant }, name)),
  );
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (location.hash !== "#/usage") history.replaceState(null, "", "#/apps");
    signIn({ token, tenant: choice.value });
  };
  place.replaceWith(h("form", { class: "aside", onsubmit }, field("Tenant", choice), h("button", {}, "Switch")));
}
