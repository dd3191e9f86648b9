// The console as its users meet it. The tests share a server, and only read what they share.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, suite, test } from "node:test";

import { button, follow, hasFocus, row, sees, signIn, startBrowser, tabTo, tile, visit } from "./browser.js";
import { startServer } from "./server.js";

/** @import { Page } from "playwright-core" */

const MARKUP = `<img src=x onerror=alert(1)><script>alert(2)</script><b id="planted">&amp;</b>`;
const EXACT = '{"big":12345678901234567890123,"price":0.10000000000000000000010,"2":1.0,"value":[{"a":"}"}]}';
const PROBE = 'process = "probe"\nstores = ["kept"]';
const COUNT = 'aggregate = { n = "count(*)" }';
const HOURLY = `${COUNT}\nwindow = { tumbling = "1h" }\nemit = "final"`;

const [server, browser] = await Promise.all([startServer(), startBrowser()]);
after(() => Promise.all([browser.close(), server.stop()]));

const [acme, zenith] = await Promise.all([
  server.tenant("acme", { quotas: ["--max-apps", "4"] }),
  server.tenant("zenith"),
]);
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
 * Presses a button, and then its namesake in the dialog that asks for confirmation.
 * @param {Page} page
 * @param {string} name
 */
async function agreeTo(page, name) {
  await button(page, name).click();
  await page.getByRole("dialog").getByRole("button", { name }).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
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
      await sees(page, /window that closes when its watermark reaches 2026-01-01T10:00:00Z/);
      assert.deepEqual(await page.locator(".vertex .name").allTextContents(), ["flow.in", "work", "flow.out"]);

      await tenant.produce({ key: "k", value: {}, timestamp: Date.UTC(2026, 0, 1, 11) });
      await page.locator(".vertex.sink", { hasText: "1 in all" }).locator(".rate.flowing").waitFor();
      await page.getByRole("img", { name: /^Throughput: at most (?!0\/s)/ }).waitFor();
      await page.getByRole("img", { name: /^Latency: at most [\d.]+ d/ }).waitFor();

      await agreeTo(page, "Pause");
      await sees(page, "It is paused, and reads nothing.");
      await agreeTo(page, "Resume");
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

  test("a failure's capsule is downloaded and reproduced", async () => {
    await as(acme.token, async (page) => {
      await follow(page, "scripted", "Failures");
      const failure = await row(page, /told to fail/);
      const [download] = await Promise.all([page.waitForEvent("download"), failure.getByRole("button").click()]);
      const file = join(server.folder, download.suggestedFilename());
      await download.saveAs(file);
      await assert.rejects(server.run("", "reproduce", file), /it fails with the same error: told to fail/);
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

  test("the tenant that is chosen is the one that is shown and acted on", async () => {
    const [north, south] = await Promise.all([server.tenant("north"), server.tenant("south")]);
    await Promise.all([north.deploy("twin", COUNT), south.deploy("twin", COUNT)]);
    await as(server.operator, async (page) => {
      const choice = page.getByLabel("Tenant");
      await choice.selectOption("north");
      await follow(page, "twin");
      await sees(page, "Topic north.in has had no record.");
      await choice.focus();
      await choice.selectOption("south");
      await follow(page, "twin");
      await sees(page, "Topic south.in has had no record.");
      await button(page, "Pause").click();
      await page.getByRole("dialog").getByText("Tenant south").waitFor();
      await page.getByRole("dialog").getByRole("button", { name: "Pause" }).click();
      await sees(page, "It is paused");
      assert.match(await server.run(north.token, "status", "twin"), /^twin is running/);

      await choice.focus();
      await page.keyboard.press("Home");
      await row(page, "scripted");
      assert.ok(await hasFocus(choice), "the arrow keys could not go on through the tenants");
    });
  });

  test("a server that hangs is reported within seconds, and nothing looks healthy meanwhile", async (t) => {
    const own = await startServer();
    t.after(own.stop);
    const tenant = await own.tenant("hung");
    await tenant.deploy("frozen", COUNT);
    await visit(browser, own.url, async (page) => {
      await signIn(page, tenant.token);
      const badge = (await row(page, "frozen", "running")).getByText("running");
      const prefix = () => badge.evaluate((element) => getComputedStyle(element, "::before").content);
      const alert = page.getByRole("alert").getByText(/The server does not answer.*is from 20[-\d :]+ UTC/);
      await own.hang(async () => {
        await alert.waitFor({ timeout: 10_000 });
        assert.match(await prefix(), /last seen/);
      });
      await page.locator("body:not(.stale)").waitFor();
      assert.deepEqual([await alert.count(), await prefix()], [0, "none"]);
    });
  });

  test("state follows the store, and says when it was read", async () => {
    const tenant = await server.tenant("fresh");
    await tenant.deploy("counting", COUNT);
    await tenant.produce({ key: "k", value: {} });
    await tenant.committed("counting", "work");
    await as(tenant.token, async (page) => {
      await follow(page, "counting", "State");
      await row(page, "k", '{"n":1}');
      await tenant.produce({ key: "k", value: {} });
      await row(page, "k", '{"n":2}');
      const [, readAt = ""] = /Read at (.+) UTC/.exec(await page.getByText("Read at").innerText()) ?? [];
      assert.ok(Math.abs(Date.now() - Date.parse(`${readAt}Z`)) < 15_000, readAt);

      await page.route("**/stores/**", (route) => route.fulfill({ status: 503, json: { error: "a task is moving" } }));
      await sees(page, /a task is moving\sWhat is below is not up to date/);
      await row(page, "k", '{"n":2}');
    });
  });

  test("an application that has failed can be retried and paused, and keeps its stores", async () => {
    const tenant = await server.tenant("broken");
    await tenant.deploy("failing", `${PROBE}\non-error = "stop"`);
    await tenant.produce({ key: "k", value: { work: ["fail"] } });
    await as(tenant.token, async (page) => {
      const standing = page.locator(".standing");
      await follow(page, "failing");
      await standing.getByText("failed").waitFor();
      assert.deepEqual(await standing.getByRole("button").allTextContents(), ["Retry", "Pause"]);
      await follow(page, "State");
      await sees(page, "failing cannot be queried while it is failed");
      await agreeTo(page, "Retry");
      await agreeTo(page, "Pause");
      await standing.getByText("paused").waitFor();
      assert.deepEqual(await standing.getByRole("button").allTextContents(), ["Resume"]);
    });
  });

  test("versions say how they differ, and keep the values from a reader", async () => {
    const tenant = await server.tenant("tuned");
    await tenant.deploy("tuning", `${PROBE}\nconfig.limit = 10`);
    await tenant.deploy("tuning", `${PROBE}\nconfig = { limit = 25, note = '${MARKUP}' }`);
    await tenant.deploy("tuning", `${PROBE}\nconfig = { note = '${MARKUP}', limit = 25 } # Reordered.`);
    await as(tenant.token, async (page) => {
      await follow(page, "tuning", "Versions");
      const second = await (await row(page, "2", "step.work.config.limit")).innerText();
      assert.match(second, /step.work.config.limit changed from 10 to 25/);
      assert.match(second, /step.work.config.note added with .<img/);
      await row(page, "3", "The same code and settings as version 2");
    });
    await as(await tenant.newToken("read-only"), async (page) => {
      const answer = page.waitForResponse("**/history");
      await follow(page, "tuning", "Versions");
      await row(page, "2", "step.work.config.limit", "changed");
      assert.doesNotMatch(await (await answer).text(), /planted|"25"/);
    });
  });

  test("a reader is offered nothing that would be refused", async () => {
    const tenant = await server.tenant("watched");
    await tenant.deploy("observed", PROBE);
    await tenant.deploy("observed", PROBE);
    await tenant.produce({ key: "k", value: { work: ["fail"] } });
    await as(await tenant.newToken("read-only"), async (page) => {
      await follow(page, "observed", "Failures");
      await row(page, /told to fail/);
      await sees(page, /^Version 2$/);
      assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
      await follow(page, "Versions");
      await row(page, "2", "current");
      assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
      await sees(page, "Read-only");
    });
  });

  test("the overview counts failed records as read, and says since when it counts", () =>
    as(acme.token, async (page) => {
      await follow(page, "scripted");
      await tile(page, "Failed", "1");
      await tile(page, "Read", "4");
      await sees(page, /Records are counted since 20[-\d :]+ UTC/);
    }));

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
