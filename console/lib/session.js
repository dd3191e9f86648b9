// Who is signed in. It lasts as long as the browser's tab.

/** @typedef {{ token: string, tenant: string, role: string }} Session */

const KEY = "weir";

/** Has a `change` event, whose `detail` says why a session ended if the user did not ask for it. */
export const sessions = new EventTarget();

/** @returns {Session | undefined} */
export function session() {
  const [token, tenant, role] = ["token", "tenant", "role"].map((name) => sessionStorage.getItem(`${KEY}-${name}`));
  return token && tenant && role ? { token, tenant, role } : undefined;
}

/** Whether the token may change applications and download capsules. The server checks that too. */
export function mayDeploy() {
  return session()?.role !== "read-only";
}

/** @param {Session} wanted */
export function signIn(wanted) {
  for (const [name, value] of Object.entries(wanted)) sessionStorage.setItem(`${KEY}-${name}`, value);
  sessions.dispatchEvent(new CustomEvent("change", { detail: "" }));
}

export function signOut(why = "") {
  sessionStorage.clear();
  sessions.dispatchEvent(new CustomEvent("change", { detail: why }));
}
