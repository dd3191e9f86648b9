// Headless Chromium, with pages that fail their test on any error or stray request.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

/** @import { Browser, Locator, Page } from "playwright-core" */

// An `import` would not look in NODE_PATH, which names the cache folder.
/** @type {(name: "playwright-core") => typeof import("playwright-core")} */
const load = createRequire(import.meta.url);

export function startBrowser() {
  return load("playwright-core").chromium.launch({
    executablePath: process.env.WEIR_CHROMIUM,
    args: ["--disable-gpu", "--disable-quic"],
  });
}

/**
 * Opens the console, lets `use` drive it, and then checks that nothing went wrong on the way.
 * @param {Browser} browser
 * @param {string} url
 * @param {(page: Page) => Promise<void>} use
 */
export async function visit(browser, url, use) {
  const page = await browser.newPage();
  /** @type {string[]} */
  const faults = [];
  page.setDefaultTimeout(30_000);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("dialog", (dialog) => faults.push(`a script said: ${dialog.message()}`));
  // Breaches of the content security policy are logged. So are the refusals and outages that tests ask for.
  page.on("console", (message) => {
    const isRefusal = ["v1/", "healthz"].some((path) => message.location().url.startsWith(`${url}/${path}`));
    if (message.type() === "error" && !isRefusal) faults.push(`${message.text()} ${message.location().url}`);
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== url) faults.push(`a request went to ${request.url()}`);
  });
  try {
    await page.goto(url);
    await use(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await page.close();
  }
}

/**
 * @param {Page} page
 * @param {string} token
 */
export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Sign out" }).waitFor();
}

/**
 * Follows links, by their names.
 * @param {Page} page
 * @param {string[]} names
 */
export async function follow(page, ...names) {
  for (const name of names) await page.getByRole("link", { name, exact: true }).click();
}

/**
 * Waits for a row of a table that has each of these texts.
 * @param {Page} page
 * @param {(string | RegExp)[]} texts
 */
export async function row(page, ...texts) {
  const found = texts.reduce(
    (rows, text) => rows.filter({ has: page.getByText(text, { exact: true }) }),
    page.locator("tbody tr"),
  );
  await found.first().waitFor();
  return found.first();
}

/**
 * @param {Page} page
 * @param {string | RegExp} text
 */
export function sees(page, text) {
  return page.getByText(text).first().waitFor();
}

/**
 * @param {Page} page
 * @param {string} name
 */
export function button(page, name) {
  return page.getByRole("button", { name, exact: true });
}

/**
 * Waits for one of the overview's tiles to show a figure.
 * @param {Page} page
 * @param {string} label
 * @param {string} figure
 */
export function tile(page, label, figure) {
  const all = page.locator(".tiles .card");
  return all
    .filter({ has: page.getByText(label, { exact: true }) })
    .getByText(figure, { exact: true })
    .waitFor();
}

/** @param {Locator} target */
export function hasFocus(target) {
  return target.evaluate((element) => element === document.activeElement);
}

/**
 * Presses Tab until the focus is on `target`.
 * @param {Locator} target
 */
export async function tabTo(target, key = "Tab") {
  for (let presses = 0; !(await hasFocus(target)); presses += 1) {
    assert.ok(presses < 30, "the keyboard does not reach it");
    await target.page().keyboard.press(key);
  }
}
