// Asks the server. Every failure is an `Error` whose message can be shown.

import { parse } from "./json.js";
import { session, signOut } from "./session.js";

/** @import { Tenant } from "../types.js" */

/**
 * @typedef {object} Options
 * @property {Record<string, string | undefined>} [query]
 * @property {object} [body] Makes it a POST.
 * @property {AbortSignal} [signal]
 * @property {{ token: string, tenant?: string }} [as] By default, whoever is signed in.
 */

/**
 * @param {string} path Under `/v1`.
 * @param {Options} options
 */
export async function request(path, { query = {}, body, signal, as = session() } = {}) {
  const url = new URL(`v1/${path}`, location.href);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${as?.token ?? ""}`, ...(as?.tenant && { "weir-tenant": as.tenant }) },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal,
  }).catch((/** @type {unknown} */ cause) => {
    throw new Error("The server does not answer.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (as?.token === session()?.token) signOut("Your token is no longer accepted. Sign in again.");
    throw new Error("The server does not know this token.");
  }
  // A proxy's refusal is not JSON.
  const problem = /** @type {{ error?: string }} */ (
    await response
      .text()
      .then(parse)
      .catch(() => ({}))
  );
  throw new Error(problem.error ?? `The server answered with status ${response.status}.`);
}

/**
 * @param {string} path Under `/v1`.
 * @param {Options} [options]
 */
export async function ask(path, options) {
  return parse(await (await request(path, options)).text());
}

/**
 * Every tenant that a token may act for.
 * @param {string} token
 */
export async function tenantsOf(token) {
  return /** @type {Tenant[]} */ (await ask("tenants", { as: { token } }));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
