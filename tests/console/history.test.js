import { cell, expect, test } from "./support/fixtures.js";

test("a row's history has every change of its key, and no other", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("lines", "amount int, region text, id int, PRIMARY KEY (id, region)");
  await node.sql(`
    INSERT INTO lines VALUES (10, 'EU & more', 1), (20, 'US', 1), (30, 'EU & more', 2);
    SET context = 'recount';
    UPDATE lines SET amount = amount + 1;
    DELETE FROM lines WHERE id = 1;`);
  await page.goto(`${node.url}#/history`);
  await expect(page.getByText("Name a row")).toBeVisible();
  await page.keyboard.press("/");
  await page.keyboard.type("1");
  await page.keyboard.press("Tab");
  await page.keyboard.type("EU & more\n");
  await expect(page.locator(".kind")).toHaveText(["Insert", "Update", "Delete"]);

  await page.reload();
  await expect(cell(page, "amount").locator(".value")).toHaveText(["10", "10", "11", "11"]);
  await expect(page.getByRole("article").nth(1)).toContainText("by adminrecount");

  const id = page.getByLabel("id", { exact: true });
  await id.fill("3");
  await id.press("Enter");
  await expect(page.getByText("No change of this row is kept")).toBeVisible();

  allowFailedCalls(/status of 400/);
  await id.fill("three");
  await id.press("Enter");
  await expect(page.getByRole("alert")).toContainText("three");
});

test("a history reads on past pages that have nothing of its row", async ({ page, node }) => {
  await node.captured("notes", "id int PRIMARY KEY, body text");
  await node.insert("notes", [1, 2]);
  for (const letter of "abcdefghijkl") {
    const values = [{ integerValue: 2 }, { textValue: letter.repeat(1_000_000) }];
    await node.call("TableService/Write", {
      operations: [{ upsert: { table: "notes", rows: [{ values }] } }],
    });
  }
  await node.sql("DELETE FROM notes WHERE id = 1");
  let reads = 0;
  page.on("request", (request) => {
    if (request.url().endsWith("/ReadChanges")) reads += 1;
  });
  await page.goto(`${node.url}#/history?instance=dbo_notes&key=1`);
  await expect(page.locator(".kind")).toHaveText(["Insert", "Delete"]);
  expect(reads).toBeGreaterThan(1);
});
