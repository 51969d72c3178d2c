import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { expect, shownIds, test } from "./support/fixtures.js";
import { upTo } from "./support/node.js";

/** @import { Page } from "@playwright/test" */
/** @import { Node } from "./support/node.js" */

/** @param {Page} page */
async function rowIds(page) {
  return (await page.locator("td:first-child").allTextContents()).map(Number);
}

/**
 * @param {Page} page
 * @param {string} name
 */
function press(page, name) {
  return page.getByRole("button", { name }).or(page.getByRole("link", { name })).first().click();
}

/**
 * @param {Page} page
 * @param {string} moment
 */
async function showAsOf(page, moment) {
  await page.getByLabel("As of").fill(moment);
  await page.getByLabel("As of").press("Enter");
}

/**
 * Gathers the ids of the snapshots that a page reads.
 * @param {Page} page
 */
function watchSnapshots(page) {
  /** @type {string[]} */
  const ids = [];
  page.on("request", (request) => {
    if (request.url().endsWith("/ReadSnapshot")) ids.push(request.postDataJSON().snapshot);
  });
  return ids;
}

/**
 * @param {Node} node
 * @param {string | undefined} snapshot Of the table "orders".
 */
function stateOf(node, snapshot) {
  return node.call("TableService/ReadSnapshot", { snapshot, table: "orders" }).then(
    () => "held",
    (error) => (/was released/.test(error.message) ? "released" : error.message),
  );
}

/** @param {Page} page */
async function download(page) {
  const event = page.waitForEvent("download");
  await press(page, "Download");
  return readFile(await (await event).path(), "utf8");
}

test("a DELETE with no WHERE is found, looked behind, and taken back", async ({ page, node, context }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", upTo(3000));
  await node.captured("younger", "id int PRIMARY KEY");
  await node.sql("DELETE FROM orders");
  await node.insert("younger", [7]);
  await page.goto(`${node.url}#/changes`);
  const header = page.getByRole("article").locator("header");
  await expect(header).toContainText("200 changes here, and 2,800 more in this one commit");
  await press(page, "Skip this transaction");
  await expect(page.locator(".kind").first()).toHaveText("Delete");
  await expect(header).toContainText("200 changes here, and 2,800 more in this one commit");
  await press(page, "Skip this transaction");
  await expect.poll(() => shownIds(page)).toEqual([7]);
  await page.goBack();
  await expect(page.locator(".kind").first()).toHaveText("Delete");
  const lsn = await header.locator(".lsn").innerText();

  await press(page, "dbo.orders just before");
  await expect.poll(() => rowIds(page)).toEqual(upTo(100));
  expect(BigInt(await page.getByRole("status").locator(".lsn").innerText())).toBe(BigInt(lsn) - 1n);
  await press(page, "Just after");
  await expect(page.getByText("The table was empty")).toBeVisible();

  await page.goBack();
  await page.goBack();
  await header.getByRole("link", { name: "Undo script" }).click();
  await expect(page.locator(".facts dd")).toHaveText(["3,000", "Sillage", "Sillage, database main"]);
  await expect(page.locator("li code")).toHaveText([
    `sillage --database main undo ${lsn} > undo.sql`,
    `sillage --database main undo ${lsn} --apply`,
  ]);
  await expect(page.getByRole("region", { name: "The start of the script" })).toContainText(lsn);
  const script = await download(page);
  expect(script).toBe(await node.command("undo", lsn));
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await press(page, "Copy");
  await expect(page.getByText("Copied")).toBeVisible();
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(script);

  const rows = async () => (await node.call("TableService/Scan", { table: "orders" })).rows.length;
  expect(await rows()).toBe(0);
  await node.command("undo", lsn, "--apply");
  expect(await rows()).toBe(3000);
});

test("a moment is an LSN or a time, and has its own columns", async ({ page, node, allowFailedCalls }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  const first = await node.insert("orders", [1]);
  await node.sql("ALTER TABLE orders ADD note text");
  const second = await node.insert("orders", [2]);
  await page.goto(`${node.url}#/table`);
  await expect(page.getByRole("columnheader")).toHaveText(["id key", "note"]);
  await expect(page.getByRole("cell")).toHaveText(["1", "NULL", "2", "NULL"]);

  await page.keyboard.press("/");
  await page.keyboard.type(`${first.time}\n`);
  await expect(page.getByRole("columnheader")).toHaveText(["id key"]);
  await page.reload();
  const meant = BigInt(await page.getByText("Rows 1 to 1 of 1").getByRole("link").innerText());
  expect(meant).toBeGreaterThanOrEqual(BigInt(first.lsn));
  expect(meant).toBeLessThan(BigInt(second.lsn));
  await showAsOf(page, second.lsn);
  await expect.poll(() => rowIds(page)).toEqual([1, 2]);

  allowFailedCalls(/status of 400/);
  await showAsOf(page, "1 day ago");
  await expect(page.getByRole("alert")).toContainText(/keeps no history.*valid range is 0x\w+ to 0x/);
  await showAsOf(page, "2200-01-01 10:00");
  await expect(page.getByRole("alert")).toContainText("in the future");
  await page.goto(`${node.url}#/table?moment=soon&commit=none`);
  await expect(page.getByRole("alert")).toContainText("“soon”");

  allowFailedCalls(/status of 501/);
  await node.sql("CREATE TABLE partial (id int PRIMARY KEY)");
  await node.command("capture", "enable", "partial", "--filter", "id > 1");
  await page.goto(`${node.url}#/table?table=partial&moment=${(await node.insert("partial", [2])).lsn}`);
  await expect(page.getByRole("alert")).toContainText("filter");
});

test("pages are of one moment, can be linked, and outlast their snapshot", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", upTo(250));
  const snapshots = watchSnapshots(page);
  await page.goto(`${node.url}#/table`);
  await expect.poll(() => rowIds(page)).toEqual(upTo(100));
  await node.sql("DELETE FROM orders");
  await press(page, "Next page");
  await expect.poll(() => rowIds(page)).toEqual(upTo(200).slice(100));
  await expect(page.getByRole("button", { name: "Next page" })).toBeFocused();

  allowFailedCalls(/status of 40[04]/);
  await node.call("TableService/ReleaseSnapshot", { snapshot: snapshots.at(-1) });
  await page.keyboard.press("Enter");
  await expect.poll(() => rowIds(page)).toEqual(upTo(250).slice(200));
  await expect(page.getByRole("region", { name: "Results" })).toBeFocused();
  await page.reload();
  await expect(page.getByText("Rows 201 to 250 of 250")).toBeVisible();
  await press(page, "Previous page");
  await expect.poll(() => rowIds(page)).toEqual(upTo(200).slice(100));
  await page.goto(page.url().replace("skip=100", "skip=900"));
  await expect(page.getByText("The table had 250 at that moment.")).toBeVisible();
});

test("a table with no key starts again once its snapshot has expired", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int");
  await node.insert("orders", upTo(150));
  const snapshots = watchSnapshots(page);
  await page.goto(`${node.url}#/table`);
  await expect(page.getByText("Rows 1 to 100")).toBeVisible();
  allowFailedCalls(/status of 40[04]/);
  await node.call("TableService/ReleaseSnapshot", { snapshot: snapshots.at(-1) });
  await press(page, "Next page");
  await expect(page.getByText("so this starts again")).toBeVisible();
  const first = await rowIds(page);
  await press(page, "Next page");
  await expect(page.getByText("Rows 101 to 150 of 150")).toBeVisible();
  expect([...first, ...(await rowIds(page))].sort((one, other) => one - other)).toEqual(upTo(150));
});

test("a snapshot is released however its reader leaves", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  const { lsn } = await node.insert("orders", upTo(150));
  const snapshots = watchSnapshots(page);
  const ways = [() => showAsOf(page, lsn), () => press(page, "Consumers"), () => page.goto("about:blank")];
  for (const leave of ways) {
    await page.goto("about:blank");
    await page.goto(`${node.url}#/table`);
    await expect(page.getByRole("table")).toBeVisible();
    const snapshot = snapshots.at(-1);
    expect(await stateOf(node, snapshot)).toBe("held");
    await leave();
    await expect.poll(() => stateOf(node, snapshot)).toBe("released");
  }

  // The reader leaves before the answer that names the snapshot has come.
  let late = "";
  await page.route("**/CreateSnapshot", async (route) => {
    const json = await (await route.fetch()).json();
    await press(page, "Consumers");
    await expect(page).toHaveTitle("Consumers · Sillage");
    await route.fulfill({ json });
    late = json.snapshot.id;
  });
  await page.goto(`${node.url}#/table`);
  await expect.poll(() => stateOf(node, late)).toBe("released");
});

test("a user with no rights is refused, and logging out releases a snapshot", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.captured("salaries", "id int PRIMARY KEY");
  await node.insert("orders", upTo(150));
  const { lsn } = await node.insert("salaries", [1]);
  await node.sql(`
    CREATE USER auditor PASSWORD 'battery staple';
    GRANT SELECT ON orders TO auditor;
    ALTER USER admin PASSWORD 'correct horse';`);
  node.password = "correct horse";
  allowFailedCalls(/status of 40[13]/);
  const snapshots = watchSnapshots(page);
  await page.goto(`${node.url}#/undo?lsn=${lsn}`);
  await page.getByLabel("User").fill("auditor");
  await page.getByLabel("Password", { exact: true }).fill("battery staple");
  await press(page, "Log in");
  await expect(page.getByRole("alert")).toContainText("auditor");
  await page.goto(`${node.url}#/table?table=salaries&moment=${lsn}`);
  await expect(page.getByRole("alert")).toContainText("SELECT");

  await page.getByRole("combobox", { name: "Table" }).selectOption("dbo.orders");
  await expect(page.getByRole("table")).toBeVisible();
  expect(await stateOf(node, snapshots.at(-1))).toBe("held");
  await press(page, "Log out");
  await expect.poll(() => stateOf(node, snapshots.at(-1))).toBe("released");
});

test("names and values stay text, on a phone too, and a command quotes its database", async ({
  page,
  node,
}) => {
  const database = "it's $HOME";
  const html = '<img src=x onerror="document.title=1">';
  await node.call("CatalogService/CreateDatabase", { name: database });
  const sql = (/** @type {string} */ text) => node.command("--database", database, "sql", "-c", text);
  await sql(`CREATE TABLE "<img>.x]" (id int PRIMARY KEY, "<img src=y>" text)`);
  await node.command("--database", database, "capture", "enable", "[<img>.x]]]", "--instance", "odd");
  await sql(`INSERT INTO "<img>.x]" VALUES (1, '${html}'); DELETE FROM "<img>.x]"`);
  await page.setViewportSize({ width: 340, height: 700 });
  const expectPlain = async () => {
    await expect(page.locator("main img")).toHaveCount(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(340);
  };

  await page.goto(`${node.url}#/changes`);
  await page.getByRole("link", { name: "dbo.[<img>.x]]] just before" }).nth(1).click();
  await expect(page.getByRole("columnheader")).toHaveText(["id key", "<img src=y>"]);
  await expect(page.getByRole("cell")).toHaveText(["1", html]);
  await expectPlain();
  await press(page, "Undo script");
  await expect(page.getByRole("region", { name: "The script" })).toContainText(html);
  await expectPlain();
  const command = await page.locator("li code").last().innerText();
  const words = execFileSync("sh", ["-c", `printf '%s\\n' ${command}`], { encoding: "utf8" }).split("\n");
  expect(words.slice(0, 4)).toEqual(["sillage", "--database", database, "undo"]);
});

test("a script that is too large gives way to the command", async ({ page, node }) => {
  await node.captured("notes", "id int PRIMARY KEY, body text");
  for (const id of upTo(18)) {
    const rows = [{ values: [{ integerValue: id }, { textValue: "x".repeat(1_000_000) }] }];
    await node.call("TableService/Write", { operations: [{ insert: { table: "notes", rows } }] });
  }
  await node.sql("DELETE FROM notes");
  const { maxLsn } = await node.call("ChangeService/GetBounds", {});
  await page.goto(`${node.url}#/undo?lsn=${maxLsn}`);
  await expect(page.getByText("The script is too large for the console")).toBeVisible();
  await expect(page.locator(".facts dd").first()).toHaveText("18");
  await expect(page.locator("li code").first()).toHaveText(
    `sillage --database main undo ${maxLsn} > undo.sql`,
  );
  expect((await page.locator("pre").innerText()).length).toBeLessThan(21_000);
  await expect(page.getByRole("button", { name: "Copy" })).toHaveCount(0);
  await expect(page.getByRole("link", { name: "Download" })).toHaveCount(0);
});

test("a script that breaks off is not offered", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  const { lsn } = await node.insert("orders", upTo(5000));
  const cut = async (/** @type {import("@playwright/test").Route} */ route) => {
    const text = await (await route.fetch()).text();
    expect(text.trim().split("\n").length).toBeGreaterThan(1);
    await route.fulfill({ body: text.slice(0, -20) });
  };
  await page.route("**/Undo", cut, { times: 1 });
  await page.goto(`${node.url}#/undo?lsn=${lsn}`);
  await expect(page.getByRole("alert")).toContainText("broke off");
  await expect(page.locator("pre, [download]")).toHaveCount(0);
  await press(page, "Try again");
  await expect(page.getByRole("link", { name: "Download" })).toBeVisible();
});

test("a mirror's commit offers its source's time, and its source's client", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", [1]);
  // Only a source makes these, and these tests have no PostgreSQL.
  await page.route("**/ReadChanges", async (route) => {
    const json = await (await route.fetch()).json();
    json.page.changes[0].origin = { position: "0/20", time: "2020-01-05T12:00:00.123456Z" };
    await route.fulfill({ json });
  });
  let dialect = "PostgreSQL";
  await page.route("**/Undo", async (route) => {
    const part = await (await route.fetch()).json();
    const notes = ["Triggers will fire."];
    await route.fulfill({ body: `${JSON.stringify({ ...part, source: "shop", dialect, notes })}\n` });
  });
  allowFailedCalls(/status of 400/);
  await page.goto(`${node.url}#/changes`);
  await press(page, "dbo.orders just before");
  await press(page, "1 second before");
  await expect(page.getByLabel("As of")).toHaveValue("2020-01-05 17:29:59.123456");

  await press(page, "Undo script");
  await expect(page.locator(".facts")).toContainText("The database of source shop");
  await expect(page.getByText("Triggers will fire.")).toBeVisible();
  await expect(page.locator("li code")).toHaveText([
    /> undo.sql$/,
    /^psql -X -v ON_ERROR_STOP=1 -f undo.sql/,
  ]);
  dialect = "MySQL";
  await page.reload();
  await expect(page.locator("li code")).toHaveText([/> undo.sql$/, "mysql ... < undo.sql"]);
});
