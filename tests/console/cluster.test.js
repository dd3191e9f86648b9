// The console on Kafka with two nodes, one of which hangs.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { follow, row, sees, signIn, startBrowser, tile, visit } from "./browser.js";
import { startBroker, startServer } from "./server.js";

/** @import { Page } from "playwright-core" */

/** How soon the console must say that a node hangs. */
const PROMPTLY = { timeout: 10_000 };

/** Long enough to look at every page before the group gives a hung node's tasks to the other. */
const SESSION_MILLIS = 40_000;

/** A key that hashes to each of two partitions. Either node may be given either partition. */
const KEY_OF_PARTITION = ["zero", "one"];

const [broker, browser] = await Promise.all([startBroker(), startBrowser()]);
const flags = ["--brokers", broker.address, `-Xsession.timeout.ms=${SESSION_MILLIS}`];
const near = await startServer({ flags });
const far = await startServer({ flags, operator: near.operator });
after(() => Promise.all([browser.close(), near.stop(), far.stop()]).then(broker.stop));

const tenant = await near.tenant("pair", { partitions: 2 });
await tenant.deploy("shared", 'aggregate = { n = "count(*)" }');

/**
 * Opens the application's Tasks tab on the near node, once each node runs one task.
 * @param {(page: Page) => Promise<void>} use
 */
function withBothNodes(use) {
  return visit(browser, near.url, async (page) => {
    await signIn(page, tenant.token);
    await follow(page, "shared", "Tasks");
    for (const { url } of [far, near]) {
      const tasks = page.getByRole("region", { name: `Node ${url}`, exact: true });
      await tasks.getByText("running").first().waitFor({ timeout: 90_000 });
    }
    await use(page);
  });
}

test("when the node that serves the page hangs, it is named, and all that is shown is dated", () =>
  withBothNodes(async (page) => {
    const alert = page.getByRole("alert").getByText(`The server does not answer. It is the node at ${near.url}.`);
    await near.hang(async () => {
      const hungAt = Date.now();
      await alert.waitFor(PROMPTLY);
      const [, shownAt = ""] = /is from (.+) UTC or before/.exec(await alert.innerText()) ?? [];
      const age = hungAt - Date.parse(`${shownAt}Z`);
      assert.ok(age > -1000 && age < 10_000, shownAt);
      assert.equal(await page.locator("body.stale").count(), 1);
      assert.equal(await page.getByRole("alert").getByText(far.url).count(), 0);
    });
    await alert.waitFor({ state: "detached", ...PROMPTLY });
  }));

test("when another node hangs, it is named, with the figures that are missing for it", () =>
  withBothNodes(async (page) => {
    const task = await page
      .getByRole("region", { name: `Node ${far.url}` })
      .getByText(/^0_\d$/)
      .innerText();
    const partition = Number(task.at(-1));
    const [farKey, nearKey] = [KEY_OF_PARTITION[partition] ?? "", KEY_OF_PARTITION[1 - partition] ?? ""];
    await tenant.produce(...[farKey, farKey, farKey, nearKey, nearKey].map((key) => ({ key, value: {} })));
    await follow(page, "Overview");
    await tile(page, "Read", "5");

    const alert = page.getByRole("alert").getByText(`Node ${far.url} does not answer.`);
    await far.hang(async () => {
      await alert.waitFor(PROMPTLY);
      assert.match(await alert.innerText(), new RegExp(`counts, .* are missing here.* tasks \\(${task}\\)`));
      await tile(page, "Read", "≥ 2");
      await tile(page, "Written", "≥ 2");
      await sees(page, `without node ${far.url}`);
      await page.locator(".reasons").getByText(`Node ${far.url} does not answer.`).waitFor();
      assert.doesNotMatch(await page.locator("body").innerText(), /Nothing is held up|The server does not answer/);

      await follow(page, "Tasks");
      await page
        .getByRole("region", { name: `Last on node ${far.url}` })
        .getByText(task)
        .waitFor(PROMPTLY);
      await follow(page, "State");
      await page.getByRole("region", { name: "State" }).getByText(`node ${far.url} does not answer`).waitFor(PROMPTLY);
      await follow(page, "Applications");
      await row(page, "shared", "1 of 2", "≥ 2", `Counted without node ${far.url}`);

      // Its task moves, but what it had counted is still missing.
      await follow(page, "shared", "State");
      await alert.filter({ hasText: "It has no task now." }).waitFor({ timeout: 2 * SESSION_MILLIS });
      await row(page, farKey, '{"n":3}');
      await follow(page, "Overview");
      await tile(page, "Read", "≥ 2");
    });
    await alert.waitFor({ state: "detached", ...PROMPTLY });
    await tile(page, "Read", "5");
  }));
