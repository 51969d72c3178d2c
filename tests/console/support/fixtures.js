// What every test gets: nodes of its own, and a page that is watched. A test fails if its page throws,
// breaks the content security policy or logs an error, but for the failed calls that it has allowed.

/** @import { Fixtures, PlaywrightTestArgs } from "@playwright/test" */
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as base, expect } from "@playwright/test";
import { freePort, Node, upTo } from "./node.js";

/**
 * @typedef {object} Own
 * @property {(size: number) => Promise<Node[]>} cluster Starts a cluster.
 * @property {Node} node A cluster of one.
 * @property {(pattern: RegExp) => void} allowFailedCalls By HTTP status, or by Chromium's error.
 */

/** @type {Fixtures<Own, {}, PlaywrightTestArgs>} */
const fixtures = {
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
  cluster: async ({}, use, info) => {
    const folder = await mkdtemp(join(tmpdir(), "sillage-console-"));
    /** @type {Node[]} */
    const nodes = [];
    await use(async (size) => {
      for (const number of upTo(size)) {
        nodes.push(new Node(`n${number}`, folder, await freePort(), await freePort()));
      }
      const members = nodes.map(({ name, peer }) => `${name}=${peer}`).join(",");
      await Promise.all(nodes.map((node) => node.start(size > 1 ? ["--initial-cluster", members] : [])));
      return nodes;
    });
    for (const node of nodes) {
      await node.kill();
      if (info.status !== "passed") await info.attach(`${node.name}.log`, { body: node.log });
    }
    await rm(folder, { recursive: true });
  },

  node: async ({ cluster }, use) => {
    for (const node of await cluster(1)) await use(node);
  },

  // It needs the cluster so that it ends first, while the nodes still answer.
  allowFailedCalls: [
    async ({ page, cluster: _ }, use) => {
      /** @type {string[]} */
      const errors = [];
      /** @type {RegExp[]} */
      const allowed = [];
      page.on("pageerror", (error) => errors.push(String(error.stack)));
      page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
      await page.addInitScript(() =>
        addEventListener("securitypolicyviolation", (event) => {
          console.error(`${event.violatedDirective} forbids ${event.blockedURI}`);
        }),
      );
      await use((pattern) => allowed.push(pattern));
      const isAllowed = (/** @type {string} */ text) =>
        text.startsWith("Failed to load resource") && allowed.some((pattern) => pattern.test(text));
      expect(errors.filter((text) => !isAllowed(text))).toEqual([]);
    },
    { auto: true },
  ],
};

export const test = base.extend(fixtures);

/**
 * The id of each change on the page, from the top.
 * @param {import("@playwright/test").Page} page
 */
export async function shownIds(page) {
  return (await page.locator(".key .value").allTextContents()).map(Number);
}

/**
 * The values of one column in a change, or in all of a page's.
 * @param {import("@playwright/test").Page | import("@playwright/test").Locator} within
 * @param {string} column
 */
export function cell(within, column) {
  return within.locator(`.cell:has(dt:text-is("${column}")) dd`);
}

export { expect };
