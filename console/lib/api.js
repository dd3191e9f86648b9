// Asks the server. Every failure is an `Error` whose message can be shown.

import { parse } from "./json.js";
import { session, signOut } from "./session.js";

/** @import { Role, Tenant } from "../types.js" */

/** How many milliseconds an answer may take to begin. Most may wait for Kafka, but `/healthz` never does. */
const PATIENCE = { request: 20_000, health: 3000 };

/** The server cannot be reached, or hangs. */
export class Silence extends Error {}

/** @type {number | undefined} */
let heardAt;

/** When the server last answered anything. */
export function lastHeard() {
  return heardAt;
}

/**
 * As `fetch`, but it gives up on a server that hangs.
 * @param {URL} url
 * @param {RequestInit} init
 * @param {number} patience
 */
async function reach(url, init, patience) {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), patience);
  const signal = AbortSignal.any(init.signal ? [init.signal, deadline.signal] : [deadline.signal]);
  try {
    const response = await fetch(url, { ...init, cache: "no-store", signal });
    heardAt = Date.now();
    return response;
  } catch (cause) {
    const doubt = init.body ? " It may still make the change." : "";
    throw new Silence(`The server does not answer.${doubt}`, { cause });
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Fails soon if the server hangs.
 * @param {AbortSignal} signal
 */
export async function checkHealth(signal) {
  await (await reach(new URL("healthz", location.href), { signal }, PATIENCE.health)).text();
}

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
  const init = {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${as?.token ?? ""}`, ...(as?.tenant && { "weir-tenant": as.tenant }) },
    body: body && JSON.stringify(body),
    signal,
  };
  const response = await reach(url, init, PATIENCE.request);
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

/** @param {string} token */
export async function roleOf(token) {
  return /** @type {{ role: Role }} */ (await ask("token", { as: { token } })).role;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
