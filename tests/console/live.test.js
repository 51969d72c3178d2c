import { expect, shownIds, test } from "./support/fixtures.js";
import { upTo } from "./support/node.js";

/** @param {import("@playwright/test").Page} page */
const state = (page) => page.getByRole("region", { name: "Results" }).getByRole("status");

test("following keeps the last 200 changes, and misses none while it is held", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", [0]);
  await page.goto(`${node.url}#/changes`);
  await page.getByRole("radio", { name: "Live" }).check();
  await expect(state(page)).toHaveText("Live");
  await node.insert("orders", [-1]);
  await expect.poll(() => shownIds(page)).toEqual([-1]);

  await page.getByRole("button", { name: "Hold" }).click();
  await node.insert("orders", [-2]);
  await node.insert("orders", [-3]);
  await expect(state(page)).toHaveText("Held");
  expect(await shownIds(page)).toEqual([-1]);
  await page.getByRole("button", { name: "Go on" }).click();
  await expect.poll(() => shownIds(page)).toEqual([-3, -2, -1]);

  await node.insert("orders", upTo(1100));
  await expect(page.getByText("1,103 changes so far")).toBeVisible();
  expect(await shownIds(page)).toEqual(upTo(1100).slice(900));
  await expect(page.getByRole("article")).toHaveText([/the last 200 of 1,100 changes/]);
});

test("following stops, and says so, when changes that it has not shown are removed", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await page.goto(`${node.url}#/changes?mode=live`);
  await expect(state(page)).toHaveText("Live");
  await page.getByRole("button", { name: "Hold" }).click();
  await node.insert("orders", [1]);
  await node.command("cleanup", "--before", (await node.insert("orders", [2])).lsn);
  allowFailedCalls(/status of 4/);
  await page.getByRole("button", { name: "Go on" }).click();
  await expect(state(page)).toHaveText("Stopped");
  await expect(page.getByRole("alert")).toBeVisible();
  expect(await shownIds(page)).toEqual([]);
});

test("following has no gap or duplicate when leaders die, or its own node", async ({
  page,
  cluster,
  allowFailedCalls,
}) => {
  allowFailedCalls(/net::ERR_|status of 503/);
  const [own, second, third] = await cluster(3);
  if (!own || !second || !third) throw new Error("The cluster lacks a node.");
  await own.captured("orders", "id int PRIMARY KEY");
  await page.goto(`${own.url}#/changes?instance=dbo_orders&mode=live`);
  await expect(state(page)).toHaveText("Live");

  let written = 0;
  /** @param {typeof own} through */
  const write = async (through) => {
    for (const _ of upTo(10)) await through.insert("orders", [++written]);
  };
  const showsAll = () => expect.poll(() => shownIds(page)).toEqual(upTo(written).reverse());
  const banner = page.locator("#connection");

  await test.step("another node leads, and is killed among writes", async () => {
    await own.command("member", "transfer", second.name);
    await write(own);
    await Promise.all([write(own), second.kill()]);
    await showsAll();
  });

  await test.step("the majority is lost", async () => {
    await third.kill();
    await expect(banner).toContainText("n1 knows of no leader.");
    await expect(state(page)).toHaveText("Waiting for a leader");
    await Promise.all([second.start(), third.start()]);
    await write(own);
    await showsAll();
    await expect(banner).toBeEmpty();
  });

  await test.step("its own node leads, and is killed among writes", async () => {
    await own.command("member", "transfer", own.name);
    await Promise.all([write(second), own.kill()]);
    await expect(banner).toContainText("The node cannot be reached.");
    await expect(banner.getByRole("link").first()).toHaveAttribute("href", /#\/changes\?.*mode=live$/);
    await expect(state(page)).toHaveText("Reconnecting");
    await write(second);
    await own.start();
    await showsAll();
    await expect(state(page)).toHaveText("Live");
    await expect(banner).toBeEmpty();
  });
});
