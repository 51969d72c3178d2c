// A real node, run from the binary in SILLAGE_BINARY. It keeps its ports and its data while it is down.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "@playwright/test";

const BINARY = process.env.SILLAGE_BINARY ?? "";
if (!BINARY) throw new Error("Set SILLAGE_BINARY to a sillage binary.");

// Above the ports of the Rust tests, and below those of outgoing connections. Each worker has a block.
const FIRST_PORT = 26_000;
const BLOCK = 1000;
let nextPort = Math.floor(Math.random() * BLOCK);

export async function freePort() {
  for (let tries = 0; tries < BLOCK; tries += 1) {
    const port = FIRST_PORT + test.info().parallelIndex * BLOCK + (nextPort++ % BLOCK);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch {
      continue;
    }
    await once(probe.close(), "close");
    return port;
  }
  throw new Error("No port is free.");
}

/** @param {number} count */
export function upTo(count) {
  return Array.from({ length: count }, (_, index) => index + 1);
}

export class Node {
  log = "";
  /** That of admin, once it has one. */
  password = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  /** @type {string[]} */
  #arguments = [];

  /**
   * @param {string} name
   * @param {string} folder
   * @param {number} port
   * @param {number} peerPort
   */
  constructor(name, folder, port, peerPort) {
    this.name = name;
    this.folder = folder;
    this.port = port;
    this.address = `127.0.0.1:${port}`;
    this.peer = `127.0.0.1:${peerPort}`;
    this.url = `http://${this.address}/`;
  }

  /**
   * Starts its process, and waits until it has a leader.
   * @param {string[]} [more] Further options, which a restart keeps.
   */
  async start(more = this.#arguments) {
    this.#arguments = more;
    const place = ["--data", join(this.folder, this.name), "--name", this.name, "--disk-reserve", "1MiB"];
    const ports = ["--listen", this.address, "--peer-listen", this.peer, "--sql-listen", "off"];
    this.#process = spawn(BINARY, ["serve", ...place, ...ports, ...more]);
    for (const stream of [this.#process.stdout, this.#process.stderr]) {
      stream?.on("data", (text) => {
        this.log += text;
      });
    }
    const status = () => fetch(`${this.url}readyz`).then(({ status }) => status, String);
    await expect.poll(status, { message: `${this.name} is ready`, intervals: [50] }).toBe(200);
  }

  async kill() {
    const running = this.#process;
    if (running?.kill("SIGKILL")) await once(running, "exit");
  }

  /**
   * Runs a command as admin, and gives what it printed.
   * @param {...string} words
   */
  async command(...words) {
    const env = this.password ? { SILLAGE_PASSWORD: this.password } : {};
    const { stdout } = await promisify(execFile)(BINARY, ["--endpoints", this.address, ...words], { env });
    return stdout;
  }

  /** @param {string} text */
  sql(text) {
    return this.command("sql", "-c", text);
  }

  /**
   * Makes a table, and captures it as the instance dbo_NAME.
   * @param {string} name
   * @param {string} columns
   */
  captured(name, columns) {
    return this.sql(`
      CREATE TABLE ${name} (${columns});
      EXEC sys.sp_cdc_enable_db;
      EXEC sys.sp_cdc_enable_table 'dbo', '${name}', @role_name = NULL;`);
  }

  /**
   * Makes a call as admin, again for as long as the cluster is unavailable.
   * @param {string} method
   * @param {object} request
   */
  async call(method, request) {
    const headers = new Headers({ "Content-Type": "application/json" });
    if (this.password) headers.set("Authorization", `Basic ${btoa(`admin:${this.password}`)}`);
    const options = { method: "POST", headers, body: JSON.stringify(request) };
    for (;;) {
      const response = await fetch(`${this.url}sillage.v1.${method}`, options);
      const answer = await response.json();
      if (response.ok) return answer;
      if (answer.code !== "UNAVAILABLE") throw new Error(`${method}: ${answer.message}`);
    }
  }

  /**
   * Inserts rows of one column as one transaction, exactly once.
   * @param {string} table
   * @param {number[]} ids
   * @returns {Promise<{lsn: string, time: string}>}
   */
  async insert(table, ids) {
    const rows = ids.map((id) => ({ values: [{ integerValue: id }] }));
    const requestId = { token: crypto.randomUUID(), firstSent: new Date().toISOString() };
    const operations = [{ insert: { table, columns: ["id"], rows } }];
    return (await this.call("TableService/Write", { operations, requestId })).commit;
  }

  /**
   * Makes a consumer at the oldest change.
   * @param {string} name
   * @param {...string} instances
   */
  consumer(name, ...instances) {
    return this.call("ConsumerService/CreateConsumer", { name, instances, start: { oldest: {} } });
  }
}
