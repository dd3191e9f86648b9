// The bar above every page: the sections, the tenant, and the way out.

import { tenantsOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { mayDeploy, signIn, signOut } from "../lib/session.js";
import { button, field } from "./blocks.js";
import { note } from "./data.js";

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
  const aside = h("div", { class: "aside" }, tenant, !mayDeploy() && note("Read-only"), leave);
  return h("header", { class: "top" }, brand(), nav, aside);
}

/**
 * Lets the operator choose whom to act for. A choice takes effect at once, so the tenant shown is always that one.
 * @param {Session} user
 * @param {HTMLElement} place
 */
async function offerTenants(user, place) {
  const names = new Set([...(await tenantsOf(user.token)).map(({ name }) => name), user.tenant]);
  if (names.size < 2) return;
  const choice = h(
    "select",
    { onchange: turn },
    [...names].map((name) => h("option", { selected: name === user.tenant }, name)),
  );
  function turn() {
    if (location.hash !== "#/usage") history.replaceState(null, "", "#/apps");
    signIn({ ...user, tenant: choice.value });
  }
  place.replaceWith(field("Tenant", choice));
}
