// Chooses the page, by the session and the address.

import { checkHealth } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { poll, troubleBanner } from "./lib/poll.js";
import { session, sessions } from "./lib/session.js";
import { applicationPage } from "./pages/application.js";
import { applicationsPage } from "./pages/applications.js";
import { signInPage } from "./pages/sign-in.js";
import { usagePage } from "./pages/usage.js";
import { navLink } from "./parts/blocks.js";
import { topBar } from "./parts/top-bar.js";

const main = h("main", { class: "stack", tabindex: -1 });
const nav = h("nav", { "aria-label": "Sections" });

/**
 * The page that is shown. An application's stays while its tabs change.
 * @type {{ id: string, life: AbortController, open?: (tab: string) => void } | undefined}
 */
let shown;

/** Ends with the session, or when it turns to another tenant. */
let sessionLife = new AbortController();

function start(why = "") {
  sessionLife.abort();
  sessionLife = new AbortController();
  shown?.life.abort();
  shown = undefined;
  const user = session();
  if (user) {
    const { signal } = sessionLife;
    poll(signal, () => checkHealth(signal));
    // The bar stays when only the tenant changes, so that its list keeps the focus.
    if (main.isConnected) route({ takesFocus: false });
    else {
      document.body.replaceChildren(topBar(user, nav), troubleBanner, main);
      route();
    }
  } else {
    document.title = "Sign in · Weir";
    main.replaceChildren();
    document.body.replaceChildren(signInPage(why));
    document.querySelector("input")?.focus();
  }
}

function route({ takesFocus = true } = {}) {
  const user = session();
  if (!user) return;
  const [, app, tab = ""] = /^#\/apps\/([\w-]+)(?:\/(\w+))?$/.exec(location.hash) ?? [];
  const id = app ? `apps/${app}` : location.hash === "#/usage" ? "usage" : "apps";
  if (shown?.id !== id) {
    shown?.life.abort();
    const life = new AbortController();
    const application = app ? applicationPage(app, life.signal) : undefined;
    const page =
      application?.content ?? (id === "usage" ? usagePage(user.tenant, life.signal) : applicationsPage(life.signal));
    shown = { id, life, open: application?.open };
    main.replaceChildren(...page);
    if (takesFocus) main.focus({ preventScroll: true });
    scrollTo(0, 0);
    document.title = `${main.querySelector("h1")?.textContent ?? ""} · Weir`;
    patch(nav, navLink("#/apps", "Applications", id !== "usage"), navLink("#/usage", "Usage", id === "usage"));
  }
  shown.open?.(tab);
}

addEventListener("hashchange", () => route());
sessions.addEventListener("change", (event) => start(/** @type {CustomEvent<string>} */ (event).detail));
start();
