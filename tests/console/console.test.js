// The console as its users meet it. The tests share a server, and only read what they share.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, suite, test } from "node:test";

import { follow, hasFocus, row, signIn, startBrowser, tabTo, visit } from "./browser.js";
import { startServer } from "./server.js";

/** @import { Page } from "playwright-core" */

const MARKUP = `<img src=x onerror=alert(1)><script>alert(2)</script><b id="planted">&amp;</b>`;
const EXACT = '{"big":12345678901234567890123,"price":0.10000000000000000000010,"2":1.0,"value":[{"a":"}"}]}';
const PROBE = 'process = "probe"\nstores = ["kept"]';
const COUNT = 'aggregate = { n = "count(*)" }';
const HOURLY = `${COUNT}\nwindow = { tumbling = "1h" }\nemit = "final"`;

const [server, browser] = await Promise.all([startServer(), startBrowser()]);
after(() => Promise.all([browser.close(), server.stop()]));

const [acme, zenith] = await Promise.all([server.tenant("acme", "--max-apps", "4"), server.tenant("zenith")]);
await Promise.all([acme.deploy("scripted", PROBE), zenith.deploy("hourly", HOURLY)]);
await zenith.produce({ key: "k", value: {}, timestamp: Date.UTC(2026, 0, 1, 9, 30) });
const fillers = Array.from({ length: 30 }, (_, index) => ({ put: ["kept", `key-${index + 10}`, "filler"] }));
await acme.produce(
  {
    key: MARKUP,
    value: {
      work: [
        { put: ["kept", MARKUP, `value ${MARKUP}`] },
        { log: MARKUP },
        { put: ["kept", "exact", EXACT] },
        ...fillers,
      ],
    },
  },
  { key: MARKUP, value: JSON.stringify(`value ${MARKUP}`) },
  { key: "exact", value: EXACT },
  { key: `failed ${MARKUP}`, value: { work: ["fail"] } },
);
// A page of state is read once.
await Promise.all([acme.committed("scripted", "kept"), zenith.committed("hourly", "work")]);

/**
 * @param {string} token
 * @param {(page: Page) => Promise<void>} use
 */
function as(token, use) {
  return visit(browser, server.url, async (page) => {
    await signIn(page, token);
    await use(page);
    assert.equal(await page.locator("main img[src=x], main script, #planted").count(), 0);
  });
}

/**
 * @param {Page} page
 * @param {string | RegExp} text
 */
function sees(page, text) {
  return page.getByText(text).first().waitFor();
}

/**
 * @param {Page} page
 * @param {string} name
 */
function button(page, name) {
  return page.getByRole("button", { name, exact: true });
}

// At once, since most of their time goes in waiting for the next poll.
suite("the console", { concurrency: 3 }, () => {
  test("a session lasts from a good token until sign-out or revocation", () =>
    visit(browser, server.url, async (page) => {
      await page.getByLabel("Token").fill("wrong");
      await button(page, "Sign in").click();
      await sees(page, "The server does not know this token.");

      const token = await acme.newToken();
      page.on("request", (request) => assert.ok(!request.url().includes(token)));
      await signIn(page, token);
      await page.reload();
      await row(page, "scripted");
      assert.ok(!page.url().includes(token));
      assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
      await button(page, "Sign out").click();
      assert.equal(await page.evaluate(() => sessionStorage.length), 0);

      await signIn(page, token);
      await server.run(server.operator, "token", "revoke", token, "--tenant", "acme");
      await sees(page, "Your token is no longer accepted.");
      assert.equal(await page.getByText("scripted").count(), 0);
    }));

  test("a tenant sees only its own, and the operator chooses a tenant", () =>
    as(zenith.token, async (page) => {
      await row(page, "hourly", "running", "1 of 1");
      assert.doesNotMatch(await page.locator("body").innerText(), /acme|scripted/);
      await page.goto(`${server.url}/#/apps/scripted/logs`);
      await page.getByRole("alert").getByText("scripted").first().waitFor();
      assert.equal(await page.locator("tbody tr").count(), 0);

      await button(page, "Sign out").click();
      await signIn(page, server.operator);
      await sees(page, "There is no application yet.");
      await page.getByLabel("Tenant").selectOption("acme");
      await button(page, "Switch").click();
      await row(page, "scripted", "running");
      assert.equal(await page.getByText("hourly").count(), 0);
      await page.getByLabel("Filter").fill("paused");
      await sees(page, "No application has such a name or state.");
    }));

  test("the overview says what output waits for, and shows it flow", async () => {
    const tenant = await server.tenant("flow");
    await tenant.deploy("windows", HOURLY);
    await as(tenant.token, async (page) => {
      await follow(page, "windows");
      await sees(page, "Topic flow.in has had no record.");
      await tenant.produce({ key: "k", value: {}, timestamp: Date.UTC(2026, 0, 1, 9, 30) });
      await sees(page, /window that closes when its event time reaches 2026-01-01T10:00:00Z/);
      assert.deepEqual(await page.locator(".vertex .name").allTextContents(), ["flow.in", "work", "flow.out"]);

      await tenant.produce({ key: "k", value: {}, timestamp: Date.UTC(2026, 0, 1, 11) });
      await page.locator(".vertex.sink", { hasText: "1 in all" }).locator(".rate.flowing").waitFor();
      await page.getByRole("img", { name: /^Throughput: at most (?!0\/s)/ }).waitFor();
      await page.getByRole("img", { name: /^Latency: at most [\d.]+ d/ }).waitFor();

      await button(page, "Pause").click();
      await page.getByRole("dialog").getByRole("button", { name: "Pause" }).click();
      await sees(page, "It is paused, and reads nothing.");
      await button(page, "Resume").click();
      await page.getByRole("dialog").getByRole("button", { name: "Resume" }).click();
      await page.locator(".standing").getByText("running").waitFor();
    });
  });

  test("tasks are listed under their node, and windows with their bounds", () =>
    as(zenith.token, async (page) => {
      await follow(page, "hourly", "Tasks");
      await page.getByRole("heading", { name: `Node ${server.url}` }).waitFor();
      await row(page, "0_0", "running", "zenith.in", "2026-01-01 09:30:00.000");
      await follow(page, "State");
      await row(page, "k", "2026-01-01 09:00:00.000", "2026-01-01 10:00:00.000");
    }));

  test("outputs, dead letters and logs keep their markup as text, and every digit", () =>
    as(acme.token, async (page) => {
      await follow(page, "scripted", "Output");
      await row(page, MARKUP, `value ${MARKUP}`);
      await row(page, "exact", EXACT);
      await page.getByLabel("Topic").selectOption({ label: "acme.dead (dead letters)" });
      await row(page, `failed ${MARKUP}`, /told to fail/);
      await follow(page, "Logs");
      await row(page, "info", MARKUP);
    }));

  test("state is paged and looked up, as text and with every digit", () =>
    as(acme.token, async (page) => {
      await follow(page, "scripted", "State");
      await row(page, MARKUP, `value ${MARKUP}`);
      await row(page, "exact", EXACT);
      await button(page, "Next").click();
      await row(page, "key-39");
      assert.equal(await page.locator("tbody tr").count(), 7);
      await button(page, "Previous").click();
      await row(page, "exact");

      await page.getByLabel("Key").fill("absent");
      await button(page, "Look up").click();
      await sees(page, "The store has no such key.");
      await page.getByLabel("Key").fill(MARKUP);
      await button(page, "Look up").click();
      await row(page, MARKUP);
      assert.equal(await page.locator("tbody tr").count(), 1);
    }));

  test("a failure's capsule is downloaded and reproduced, but not by a reader", async () => {
    await as(acme.token, async (page) => {
      await follow(page, "scripted", "Failures");
      const failure = await row(page, /told to fail/);
      const [download] = await Promise.all([page.waitForEvent("download"), failure.getByRole("button").click()]);
      const file = join(server.folder, download.suggestedFilename());
      await download.saveAs(file);
      await assert.rejects(server.run("", "reproduce", file), /it fails with the same error: told to fail/);
    });
    await as(await acme.newToken("read-only"), async (page) => {
      await follow(page, "scripted", "Failures");
      await page.getByRole("button", { name: "Download" }).click();
      await sees(page, "this needs a token that may deploy");
    });
  });

  test("a rollback is confirmed first, and a refusal is shown", async () => {
    const tenant = await server.tenant("history");
    await tenant.deploy("changing", 'filter = "true"');
    await tenant.deploy("changing", COUNT);
    await tenant.deploy("changing", `${COUNT}\n# The same again.`);
    await as(tenant.token, async (page) => {
      await follow(page, "changing", "Versions");
      await button(page, "Roll back to version 1").click();
      await button(page, "Roll back").click();
      await page.getByRole("dialog").getByRole("alert").getByText("work").first().waitFor();
      await button(page, "Cancel").click();
      await button(page, "Roll back to version 2").click();
      const lingers = await button(page, "Cancel").evaluate((/** @type {HTMLElement} */ cancel) => {
        cancel.click();
        return cancel.checkVisibility();
      });
      assert.ok(!lingers, "a closed dialog is still shown");
      await button(page, "Roll back to version 2").click();
      await button(page, "Roll back").click();
      await row(page, "4", "Rollback to version 2", "current");
      await sees(page, /^Version 4$/);
    });
  });

  test("usage is shown against quota", () =>
    as(acme.token, async (page) => {
      await follow(page, "Usage");
      await row(page, "Applications", "1", "4");
      await row(page, "Memory", "2 GiB");
      assert.equal(await page.getByRole("meter", { name: "Applications" }).getAttribute("aria-valuenow"), "25");
    }));

  test("the keyboard is enough, and polling leaves focus and selection alone", async () => {
    const tenant = await server.tenant("keys");
    await tenant.deploy("typed", COUNT);
    await tenant.deploy("typed", `${COUNT}\n# The same again.`);
    await tenant.produce({ key: "first", value: {} });
    await visit(browser, server.url, async (page) => {
      const { keyboard } = page;
      const press = async (/** @type {"link" | "button"} */ role, /** @type {string} */ name, key = "Tab") => {
        await tabTo(page.getByRole(role, { name, exact: true }), key);
        await keyboard.press("Enter");
      };
      await tabTo(page.getByLabel("Token"));
      await keyboard.type(`${tenant.token}\n`);
      await press("link", "typed");
      await press("link", "Output");
      await (await row(page, "first")).getByText("first").evaluate((key) => getSelection()?.selectAllChildren(key));
      await tenant.produce({ key: "second", value: {} });
      await row(page, "second");
      assert.equal(await page.evaluate(() => getSelection()?.toString()), "first");
      assert.ok(await hasFocus(page.getByRole("link", { name: "Output" })));
      await press("button", "Freeze");
      assert.ok(await hasFocus(button(page, "Follow")));

      await tenant.committed("typed", "work", "second");
      await press("link", "State", "Shift+Tab");
      await row(page, "second");
      await tabTo(page.getByLabel("Key"));
      await keyboard.type("fir");
      await page.waitForResponse(`${server.url}/v1/apps/typed`);
      await keyboard.type("st\n");
      await page.getByText("second").waitFor({ state: "detached" });
      await row(page, "first");

      await press("link", "Versions", "Shift+Tab");
      await press("button", "Roll back to version 1");
      await keyboard.press("Escape");
      await keyboard.press("Enter");
      await press("button", "Roll back");
      await page.getByRole("dialog").waitFor({ state: "hidden" });
      await row(page, "Rollback to version 1");
      assert.ok(await hasFocus(button(page, "Roll back to version 1")));
      await press("button", "Sign out", "Shift+Tab");
      assert.ok(await hasFocus(page.getByLabel("Token")));
    });
  });

  test("a hidden tab asks nothing, and a lost server is reported until it is back", () =>
    as(acme.token, async (page) => {
      await page.clock.install();
      await follow(page, "Usage");
      await row(page, "Memory");
      const asked = await page.evaluateHandle(() => {
        const [seen, real] = [{ count: 0 }, fetch];
        window.fetch = (...args) => ((seen.count += 1), real(...args));
        Object.defineProperty(document, "hidden", { value: true, configurable: true });
        return seen;
      });
      await page.clock.runFor(60_000);
      assert.deepEqual(await asked.jsonValue(), { count: 0 });

      await page.context().setOffline(true);
      await page.evaluate(
        () => Reflect.deleteProperty(document, "hidden") && document.dispatchEvent(new Event("visibilitychange")),
      );
      await sees(page, "The server does not answer.");
      await page.context().setOffline(false);
      await page.clock.runFor(2000);
      await page.getByText("The server does not answer.").waitFor({ state: "detached" });
    }));

  test("every page fits a phone, and follows the colour scheme", () =>
    as(acme.token, async (page) => {
      await page.setViewportSize({ width: 360, height: 700 });
      await row(page, "scripted");
      for (const name of [
        "Usage",
        "Applications",
        "scripted",
        "Tasks",
        "State",
        "Output",
        "Logs",
        "Failures",
        "Versions",
      ]) {
        await follow(page, name);
        await page
          .locator(name === "scripted" ? ".graph" : `main:has(:text-is("${name}")) tbody tr`)
          .first()
          .waitFor();
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
      }
      const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      const light = await background();
      await page.emulateMedia({ colorScheme: "dark" });
      assert.notEqual(await background(), light);
    }));
});
