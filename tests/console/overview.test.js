import { join } from "node:path";
import { expect, test } from "./support/fixtures.js";
import { upTo } from "./support/node.js";

test("each page of a new cluster says what to do, and fills in by itself", async ({ page, node }) => {
  await page.goto(node.url);
  await expect(page.getByText("All is well.")).toBeVisible();
  await expect(page.getByText("sillage capture enable TABLE")).toBeVisible();
  await page.keyboard.press("4");
  await expect(page.getByText("sillage consumer create NAME INSTANCE")).toBeVisible();
  await page.keyboard.press("5");
  await expect(page).toHaveTitle("Tables · Sillage");
  await expect(page.getByText("sillage capture enable TABLE")).toBeVisible();
  await page.keyboard.press("3");
  await expect(page).toHaveTitle("Row history · Sillage");
  await expect(page.getByText("sillage capture enable TABLE")).toBeVisible();
  await page.keyboard.press("2");
  await expect(page).toHaveTitle("Changes · Sillage");
  await node.captured("orders", "id int PRIMARY KEY");
  await expect(page.getByText("No changes in this range")).toBeVisible();
  await page.goto(`${node.url}#/elsewhere`);
  await expect(page.getByText("No such page")).toBeVisible();
});

test("a failing sync comes first, above the flow, the charts and the nodes", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY, note text");
  await node.command("sync", "add", "reports", `sqlite://${join(node.folder, "reports.db")}`, "--all");
  await node.consumer("warehouse", "dbo_orders");
  await node.insert("orders", upTo(3));
  await node.sql("ALTER TABLE orders DROP COLUMN note");
  await page.goto(node.url);

  const problem = page.getByRole("region", { name: "Problems" }).getByRole("listitem").first();
  await expect(problem).toContainText("FailingSync reports");
  const [{ cause, remedy }] = (await node.call("MonitorService/GetOverview", {})).problems;
  for (const text of [cause, remedy]) {
    await expect(problem).toContainText(text.replaceAll("`", ""), { ignoreCase: true });
  }

  const lane = (/** @type {string} */ name) => page.getByRole("list", { name }).getByRole("listitem");
  await expect(lane("Sources")).toHaveText([/^Applications/]);
  await expect(lane("Tables")).toHaveText([/^dbo\.orders/]);
  await expect(lane("Capture instances")).toHaveText([/^dbo_orders.*\/s.*[34] kept/]);
  await expect(lane("Consumers and syncs")).toHaveText([/^reportsStoppedSQLite/, /^warehouse.*[34] changes/]);
  await expect(page.locator(".edges path")).toHaveCount(4);
  await expect(page.locator(".edges path.error")).toHaveCount(1);
  await lane("Consumers and syncs").last().getByRole("link").focus();
  await expect(page.locator(".box.dim b")).toHaveText(["reports"]);

  await expect(page.getByRole("region", { name: "Nodes" })).toContainText("n1Leader");
  await expect(page.locator(".chart > svg")).toHaveCount(3);
  await expect(page.locator(".chart text").first()).toHaveCSS("fill", "rgb(88, 103, 116)");

  await problem.getByRole("link").click();
  await expect(page.locator(".consumer h2")).toHaveText(["reports"]);
});

test("many instances and consumers are drawn in part, and can all be found", async ({ page, node }) => {
  const tables = upTo(20).map((number) => `t${number + 100}`);
  const make = (/** @type {string} */ name) =>
    `CREATE TABLE ${name} (id int PRIMARY KEY); EXEC sys.sp_cdc_enable_table 'dbo', '${name}', @role_name = NULL;`;
  await node.sql(`EXEC sys.sp_cdc_enable_db; ${tables.map(make).join("\n")}`);
  await Promise.all(upTo(60).map((n) => node.consumer(`c${n + 100}`, `dbo_${tables[(n - 1) % 20]}`)));
  await node.insert("t120", [1]);
  await node.call("ConsumerService/SeekConsumer", { name: "c120", to: { now: {} } });
  await node.call("ConsumerService/SeekConsumer", { name: "c140", to: { now: {} } });
  await node.command("cleanup", "--before", "now", "--force");

  await page.goto(node.url);
  const flow = page.getByRole("region", { name: "Flow" });
  await expect(flow.locator(".box.error b")).toHaveText(["c160"]);
  await expect(flow.locator(".rest")).toHaveText(["and 12 others", "and 12 others", "and 52 others"]);
  await expect(flow).toContainText("dbo_t120");
  await page.keyboard.press("/");
  await page.keyboard.type("c155");
  await page.reload();
  await expect(flow.locator(".box b")).toHaveText(["Applications", "dbo.t115", "dbo_t115", "c155"]);

  await page.getByRole("link", { name: "Consumers", exact: true }).click();
  await expect(page.locator(".consumer")).toHaveCount(50);
  await expect(page.locator(".consumer").first()).toContainText("c160Cannot go on");
  await page.getByRole("link", { name: "Next page" }).click();
  await expect(page.getByText("51 to 60 of 60 consumers")).toBeVisible();
  await page.getByRole("searchbox").fill("T107");
  await expect(page.locator(".consumer h2")).toHaveText(["c107", "c127", "c147"]);
});

test("no page is wider than a phone, and the chosen theme stays", async ({ page, node }) => {
  const table = "a_table_with_a_name_that_is_far_wider_than_the_screen_of_a_phone";
  await node.captured(table, "id int PRIMARY KEY, note text");
  await node.sql(`INSERT INTO ${table} VALUES (1, '${"w".repeat(500)}')`);
  await node.consumer(table, `dbo_${table}`);
  await page.setViewportSize({ width: 340, height: 700 });
  const routes = {
    "": ".box",
    changes: ".change",
    consumers: ".consumer",
    "history?key=1": ".change",
    table: ".rows",
  };
  for (const [route, content] of Object.entries(routes)) {
    await page.goto(`${node.url}#/${route}`);
    await expect(page.locator(content).first()).toBeVisible();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), route).toBeLessThanOrEqual(340);
  }

  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(244, 246, 248)");
  await page.getByRole("button", { name: "Use the dark theme" }).click();
  await page.reload();
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(14, 20, 25)");
});
