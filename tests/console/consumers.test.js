import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, shownIds, test } from "./support/fixtures.js";
import { freePort, upTo } from "./support/node.js";

test("each consumer has its place on the timeline, its lag and its expiry", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.command("retention", "set", "--max-age", "2h", "--max-hold", "1h");
  await node.consumer("behind", "dbo_orders");
  await node.insert("orders", upTo(3));
  await node.command("changes", "dbo_orders", "--consumer", "current");
  await page.goto(`${node.url}#/consumers`);

  const behind = page.locator(".consumer", { hasText: "behind" });
  await expect(behind.locator(".waiting")).toContainText("3 changes");
  await expect(behind.locator(".expiry")).toContainText(/In 2 h 5\d min/);
  await expect
    .poll(async () => Number.parseFloat(`${await behind.locator("circle").getAttribute("cx")}`))
    .toBeLessThan(10);
  const current = page.locator(".consumer", { hasText: "current" });
  await expect(current).toContainText("Caught up");
  await expect(current.locator("circle")).toHaveAttribute("cx", "100.0%");

  // A refresh takes neither the focus nor the element that has it.
  await current.getByRole("button", { name: "Pause" }).focus();
  await node.insert("orders", [4]);
  await expect(current.locator(".waiting")).toContainText("1 change");
  await expect(current.getByRole("button", { name: "Pause" })).toBeFocused();

  await current.getByRole("link", { name: "1 change" }).click();
  await expect.poll(() => shownIds(page)).toEqual([4]);
});

test("seek, pause and resume do nothing until they are confirmed", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.consumer("warehouse", "dbo_orders");
  await node.insert("orders", [1, 2]);
  const { lsn } = await node.insert("orders", [3]);
  await page.goto(`${node.url}#/consumers`);
  const stored = async () => (await node.call("ConsumerService/GetConsumer", { name: "warehouse" })).consumer;
  const dialog = page.getByRole("dialog");
  const ask = (/** @type {string} */ verb) => page.getByRole("button", { name: `${verb} warehouse` }).click();
  const confirm = async (/** @type {string} */ verb) => {
    await dialog.getByRole("button", { name: verb }).click();
    await expect(dialog).toHaveCount(0);
  };

  await ask("Pause");
  await expect(dialog).toContainText("Pause warehouse?");
  await page.keyboard.press("Enter");
  await expect(dialog).toHaveCount(0);
  await ask("Seek");
  await dialog.getByRole("radio", { name: "Now" }).check();
  await expect(dialog).toContainText("It skips all that waits for it: 3 changes");
  await page.keyboard.press("Escape");
  expect(await stored()).toMatchObject({ paused: false, lagChanges: "3" });

  await ask("Pause");
  await confirm("Pause");
  await expect(page.locator(".consumer .badge")).toHaveText("Paused");
  await ask("Resume");
  expect(await stored()).toMatchObject({ paused: true });
  await confirm("Resume");
  expect(await stored()).toMatchObject({ paused: false });

  allowFailedCalls(/status of 4/);
  await ask("Seek");
  await dialog.getByLabel("Time or LSN").fill("0xFFFFFFFF0000");
  await dialog.getByRole("button", { name: "Seek" }).click();
  await expect(dialog.getByRole("alert")).toContainText("0x00000000FFFFFFFF0000");
  await dialog.getByLabel("Time or LSN").fill(lsn);
  await confirm("Seek");
  expect(await stored()).toMatchObject({ lagChanges: "1" });

  for (const [name, lagChanges] of Object.entries({ Now: "0", Oldest: "3" })) {
    await ask("Seek");
    await dialog.getByRole("radio", { name }).check();
    await confirm("Seek");
    expect(await stored()).toMatchObject({ lagChanges });
  }
});

test("a sync is paused and resumed as a job, and cannot be sought", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.command("sync", "add", "reports", `sqlite://${join(node.folder, "reports.db")}`, "--all");
  await page.goto(`${node.url}#/consumers`);
  const state = async () => (await node.call("JobService/ListJobs", {})).jobs[0].status.state;
  for (const [verb, outcome] of Object.entries({ Pause: "PAUSED", Resume: "FOLLOWING" })) {
    await expect(page.locator(".consumer button")).toHaveText([verb]);
    await page.locator(".consumer button").click();
    await page
      .getByRole("dialog", { name: `${verb} the sync reports?` })
      .getByRole("button", { name: verb })
      .click();
    await expect.poll(state).toBe(`JOB_STATE_${outcome}`);
  }
});

test("a Kafka group shows its topics and its lag, and can be moved", async ({ page, node }) => {
  const address = `127.0.0.1:${await freePort()}`;
  await node.kill();
  await node.start(["--kafka-listen", address]);
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", [1]);
  await node.command("topic", "add", "--table", "orders");
  const read = ["-e", "-X", "auto.offset.reset=earliest", "-G", "billing", "main.dbo.orders"];
  await promisify(execFile)("kcat", ["-b", address, ...read]);
  await node.insert("orders", [2, 3]);
  await page.goto(`${node.url}#/consumers`);

  const group = page.locator(".consumer", { hasText: "billing" });
  await expect(group).toContainText("Kafka group of 0 members · main · main.dbo.orders");
  await expect(group.locator(".waiting")).toContainText("2 records");
  await expect(group.getByRole("button")).toHaveText(["Seek"]);
  await group.getByRole("button").click();
  await page.getByRole("radio", { name: "Now" }).check();
  await page.getByRole("dialog").getByRole("button", { name: "Seek" }).click();
  await expect(group).toContainText("Caught up");
});
