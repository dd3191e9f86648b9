// A real `weir serve` on the embedded log or on Kafka, and the commands that set it up.

import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { copyFile, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const WEIR = join(ROOT, "dist/weir");

/** The user's own settings would send commands to another server. */
const ENVIRONMENT = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("WEIR_")));

/** A throwaway Kafka broker. It ends when its stdin closes, and so at the latest with this process. */
export async function startBroker() {
  const child = spawn(join(ROOT, "scripts/peer"), ["Broker", "--until-stdin-closes"], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  /** @type {string} */
  const line = await new Promise((resolve, reject) => {
    createInterface(child.stdout).once("line", resolve);
    exited.then(() => reject(new Error("the broker ended")), reject);
  });
  const [, address = ""] = /"plaintext":"([^"]+)"/.exec(line) ?? [];
  async function stop() {
    child.stdin.end();
    await exited;
  }
  return { address, stop };
}

/** @param {{ flags?: string[], operator?: string }} options The nodes of a cluster share the operator's token. */
export async function startServer({ flags = [], operator = randomBytes(32).toString("hex") } = {}) {
  const folder = await mkdtemp(join(tmpdir(), "weir-console-"));
  await copyFile(join(ROOT, "tests/guests/probe/probe.wasm"), join(folder, "probe.wasm"));
  const child = spawn(WEIR, ["serve", "--listen", "127.0.0.1:0", "--data-dir", join(folder, "data"), ...flags], {
    env: { ...ENVIRONMENT, WEIR_ADMIN_TOKEN: operator },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  process.once("exit", () => child.kill("SIGKILL"));
  /** @type {string} */
  const url = await new Promise((resolve, reject) => {
    let log = "";
    child.stderr.on("data", (chunk) => {
      log += String(chunk);
      const [, address] = /listening on (\S+)\s/.exec(log) ?? [];
      if (address) resolve(address);
    });
    exited.then(() => reject(new Error(`the server ended:\n${log}`)), reject);
    child.once("exit", (status, signal) => {
      if (signal !== "SIGKILL") console.error(`the server ended unasked, with ${signal ?? status}:\n${log}`);
    });
  });

  /**
   * @param {string} token
   * @param {string[]} args
   */
  async function run(token, ...args) {
    const env = { ...ENVIRONMENT, WEIR_URL: url, WEIR_TOKEN: token };
    return (await promisify(execFile)(WEIR, args, { env, cwd: folder })).stdout.trim();
  }

  /**
   * A new tenant, whose topics are `NAME.in`, `NAME.out` and `NAME.dead`.
   * @param {string} name
   * @param {{ quotas?: string[], partitions?: number }} options
   */
  async function tenant(name, { quotas = [], partitions = 1 } = {}) {
    await run(operator, "tenant", "create", name, "--read", `${name}.*`, "--write", `${name}.*`, ...quotas);
    const newToken = (role = "deploy") => run(operator, "token", "create", "--tenant", name, "--role", role);
    const token = await newToken();
    const headers = { authorization: `Bearer ${token}` };
    await run(token, "topic", "create", `${name}.in`, "--partitions", String(partitions));
    return {
      token,
      newToken,
      /**
       * @param {string} app
       * @param {string} step The body of its one step, `work`.
       */
      async deploy(app, step) {
        await writeFile(join(folder, `${name}.toml`), manifest(name, app, step));
        await run(token, "deploy", `${name}.toml`);
      },
      /** @param {{ key: string, value: string | object, timestamp?: number }[]} records */
      async produce(...records) {
        const encode = (/** @type {string | object} */ it) =>
          Buffer.from(typeof it === "string" ? it : JSON.stringify(it)).toString("base64");
        const response = await fetch(`${url}/v1/topics/${name}.in/records`, {
          method: "POST",
          headers,
          body: JSON.stringify(records.map((it) => ({ ...it, key: encode(it.key), value: encode(it.value) }))),
        });
        if (!response.ok) throw new Error(await response.text());
      },
      /**
       * Waits until a store has a committed row, of `key` if one is given.
       * @param {string} app
       * @param {string} store
       * @param {string} [key]
       */
      async committed(app, store, key) {
        const query = new URLSearchParams(key ? { key } : {}).toString();
        const deadline = Date.now() + 60_000;
        for (;;) {
          const answer = await (await fetch(`${url}/v1/apps/${app}/stores/${store}?${query}`, { headers })).text();
          if (answer.includes('"rows":[{')) return;
          if (Date.now() > deadline) throw new Error(`${store} has no such row: ${answer}`);
          await setTimeout(50);
        }
      },
    };
  }

  async function stop() {
    child.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true });
  }

  /**
   * Keeps the process stopped while `observe` runs. Its sockets stay open, as those of a node that hangs do.
   * @param {() => Promise<void>} observe
   */
  async function hang(observe) {
    child.kill("SIGSTOP");
    await observe().finally(() => child.kill("SIGCONT"));
  }

  return { url, folder, operator, run, tenant, hang, stop };
}

/**
 * @param {string} tenant
 * @param {string} app
 * @param {string} step
 */
function manifest(tenant, app, step) {
  return `
name = "${app}"
${step.includes("process") ? 'component = "probe.wasm"' : ""}
on-error = { dead-letter = "${tenant}.dead" }
source.input = { topic = "${tenant}.in" }
sink.output = { from = "work", topic = "${tenant}.out" }

[step.work]
from = "input"
${step}`;
}
