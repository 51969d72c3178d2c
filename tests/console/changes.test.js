import { cell, expect, shownIds, test } from "./support/fixtures.js";
import { upTo } from "./support/node.js";

test("changes are grouped by transaction, with the changed cells marked", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY, status text, total decimal(9,2)");
  await node.sql(`
    INSERT INTO orders VALUES (1, 'new', 19.90), (2, 'new', 5);
    SET context = 'ticket 17';
    BEGIN TRANSACTION;
    UPDATE orders SET status = 'paid' WHERE id = 1;
    DELETE FROM orders WHERE id = 2;
    COMMIT;
    ALTER TABLE orders ADD note text;`);
  await page.goto(`${node.url}#/changes?instance=dbo_orders`);

  await expect(page.locator(".kind")).toHaveText(["Insert", "Insert", "Update", "Delete", "Schema"]);
  await expect(page.getByRole("article")).toHaveCount(3);
  const second = page.getByRole("article").nth(1);
  await expect(second.locator("header")).toContainText("by adminticket 172 changes");
  await expect(page.locator(".changed dt")).toHaveText(["status"]);
  await expect(second.getByRole("deletion")).toHaveText("new");
  await expect(second.getByRole("insertion")).toHaveText("paid");
  await expect(cell(second, "total")).toHaveText(["19.90", "5.00"]);
  await expect(page.locator(".statement")).toContainText("note");

  await page.getByRole("radio", { name: "Net" }).check();
  await expect(page.locator(".kind").filter({ hasNotText: "Schema" })).toHaveText(["Insert"]);
  await expect(cell(page, "status")).toHaveText("paid");

  await page.goBack();
  await node.captured("younger", "id int PRIMARY KEY");
  await page.reload();
  await second.getByRole("link", { name: /^0x/ }).click();
  await expect(page.locator(".kind")).toHaveText(["Update", "Delete"]);
  await expect(page.getByText(/^Left out.*dbo_younger/)).toBeVisible();
});

test("a range is typed as LSNs or local times, and its link holds UTC", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  const first = await node.insert("orders", [1]);
  const second = await node.insert("orders", [2]);
  await node.insert("orders", [3]);
  await page.goto(`${node.url}#/changes`);
  const show = async (/** @type {string} */ from, /** @type {string} */ to) => {
    await page.getByLabel("From").fill(from);
    await page.getByLabel("To", { exact: true }).fill(to);
    await page.getByRole("button", { name: "Show" }).click();
  };

  await show(second.lsn, "");
  await expect.poll(() => shownIds(page)).toEqual([2, 3]);
  await expect(page.getByRole("button", { name: "Show" })).toBeFocused();

  const inKolkata = new Date(Date.parse(second.time) + 330 * 60_000).toISOString().slice(0, 19);
  await show("oldest", inKolkata.replace("T", " ") + second.time.slice(19, -1));
  await expect.poll(() => shownIds(page)).toEqual([1, 2]);
  expect(decodeURIComponent(page.url())).toContain(`to=${second.time}`);
  await expect(page.locator("time").last()).toHaveText(inKolkata.replace("T", " "));

  await show("2026-02-30 10:00", "");
  await expect(page.locator("#from:invalid")).toBeFocused();

  allowFailedCalls(/status of 4/);
  await show(second.lsn, first.lsn);
  await expect(page.getByRole("alert")).toContainText("The range ends before it starts");

  await node.command("cleanup", "--before", second.lsn);
  await show("1 hour ago", "");
  await expect(page.getByText("begins before the oldest change that is kept")).toBeVisible();
  expect(await shownIds(page)).toEqual([2, 3]);

  await node.captured("brief", "id int PRIMARY KEY");
  await node.insert("brief", [4]);
  await node.command("cleanup", "--before", (await node.insert("brief", [5])).lsn, "dbo_brief");
  await show("", "");
  await page.reload();
  await expect(page.getByText("Some instances keep older changes than others.")).toBeVisible();
  expect(await shownIds(page)).toEqual([5]);
});

test("a long range comes in pages that join up", async ({ page, node }) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", upTo(230));
  await page.goto(`${node.url}#/changes`);
  await expect(page.getByText("This transaction goes on in the next page.")).toBeVisible();
  expect(await shownIds(page)).toEqual(upTo(200));
  await page.getByRole("link", { name: "Next page" }).first().click();
  await page.reload();
  await expect.poll(() => shownIds(page)).toEqual(upTo(230).slice(200));
  await expect(page.getByRole("link", { name: "Next page" })).toHaveCount(0);
});

test("values are exact, and NULL, empty text and the text NULL all differ", async ({ page, node }) => {
  await node.captured("things", "id bigint PRIMARY KEY, note text, amount numeric, data bytea, ok boolean");
  const row = (/** @type {string} */ id, /** @type {object} */ note) => ({
    values: [
      { integerValue: id },
      note,
      { textValue: "12345678901234567890.1234567890" },
      { bytesValue: "AP8=" },
      { boolValue: false },
    ],
  });
  const long = `${"long ".repeat(100)}end`;
  const notes = [
    {},
    { textValue: "NULL" },
    { textValue: "" },
    { textValue: "a\u202eb" },
    { textValue: long },
  ];
  const rows = notes.map((note, index) => row(`922337203685477580${index}`, note));
  await node.call("TableService/Write", { operations: [{ insert: { table: "things", rows } }] });
  await page.goto(`${node.url}#/changes`);

  await expect(cell(page, "note")).toHaveText(["NULL", "NULL", "empty", "aU+202Eb", /… Show all$/]);
  await expect(cell(page, "note").locator(".token")).toHaveText(["NULL", "empty", "U+202E"]);
  await expect(cell(page, "note").first().locator(".token")).toHaveCSS("font-style", "italic");
  await page.getByRole("button", { name: "Show all" }).click();
  await expect(cell(page, "note").last()).toHaveText(long);

  await page.getByRole("link", { name: "id 9223372036854775801" }).click();
  await expect(page.locator(".cell dd")).toHaveText([
    "NULL",
    "12345678901234567890.1234567890",
    "0x00FF",
    "false",
  ]);
  await expect(page.locator(".token")).toHaveCount(0);
});

test("a wide row shows its changed cells first, even if only keys are kept", async ({ page, node }) => {
  await node.captured("wide", `id int PRIMARY KEY, ${upTo(30).map((n) => `c${n} int`)}`);
  await node.insert("wide", [1]);
  await node.command("capture", "enable", "wide", "--instance", "keys", "--keys-only");
  await node.sql("UPDATE wide SET c2 = 0, c29 = 7");
  await page.goto(`${node.url}#/changes?instance=dbo_wide`);
  const update = page.locator(".change").nth(1);
  await expect(update.getByRole("insertion")).toHaveText(["0", "7"]);
  await update.getByRole("button", { name: "Show 18 more columns" }).click();
  await expect(update.locator(".cell")).toHaveCount(30);

  await page.getByLabel("Instance").selectOption("keys");
  await expect(page.locator(".cell")).toHaveText(["c2changed", "c29changed"]);
});

test("HTML in a row, a name or a context is shown as text", async ({ page, node }) => {
  const html = '<img src=x onerror="document.title=1"><script>document.title=2</script>&amp;';
  const name = "<img src=y>";
  await node.captured("notes", `id text PRIMARY KEY, "${name}" text`);
  await node.consumer(name, "dbo_notes");
  await node.call("ConsumerService/PauseConsumer", { name, paused: true });
  await node.sql(`SET context = '${html}'; INSERT INTO notes VALUES ('${html}', '${html}')`);
  const markup = page.locator("main img, main script, dialog img");

  await page.goto(`${node.url}#/changes`);
  await expect(page.locator(".value")).toHaveText([html, html, html]);
  await expect(page.locator(".cell dt")).toHaveText(name);
  await expect(markup).toHaveCount(0);

  await page.locator(".key").click();
  await expect(page.getByLabel("id", { exact: true })).toHaveValue(html);
  await expect(page.locator(".value")).toHaveText([html, html, html]);
  await expect(markup).toHaveCount(0);

  await page.goto(node.url);
  await expect(page.locator(".box b").last()).toHaveText(name);
  await expect(markup).toHaveCount(0);

  await page.locator(".box").last().click();
  await page.getByRole("button", { name: "Seek" }).click();
  await expect(page.getByRole("dialog")).toContainText(`Seek ${name}?`);
  await expect(markup).toHaveCount(0);
});

test("a gap, and when a source committed a change, are shown", async ({ page, node }) => {
  await node.captured("t", "id int PRIMARY KEY");
  await node.insert("t", [1]);
  // Only a source makes these, and these tests have no PostgreSQL.
  await page.route("**/ReadChanges", async (route) => {
    const json = await (await route.fetch()).json();
    const [insert] = json.page.changes;
    const origin = { position: "0/20", time: "2026-01-05T12:00:00Z", transaction: "77" };
    const gap = { cause: "no slot", fromPosition: "0/30", toPosition: "0/40" };
    json.page.changes = [
      { ...insert, origin },
      { ...insert, kind: "CHANGE_KIND_GAP", after: undefined, gap },
    ];
    await route.fulfill({ json });
  });
  await page.goto(`${node.url}#/changes`);
  await expect(page.locator(".kind")).toHaveText(["Insert", "Gap"]);
  await expect(page.getByRole("article")).toContainText(
    /committed at the source 2026-01-0\d [\d:]+, position 0\/20, transaction 77/,
  );
  await expect(page.locator(".change").last()).toContainText("after 0/30 up to 0/40: no slot");
});

test("a transaction that is too large to count can still be skipped", async ({ page, node }) => {
  await node.captured("notes", "id int PRIMARY KEY, body text");
  const rows = upTo(14).map((id) => ({ values: [{ integerValue: id }, { textValue: "x".repeat(400_000) }] }));
  await node.call("TableService/Write", { operations: [{ insert: { table: "notes", rows } }] });
  await node.sql("UPDATE notes SET body = body || 'y'");
  const { maxLsn } = await node.call("ChangeService/GetBounds", {});
  await node.insert("notes", [99]);
  await page.goto(`${node.url}#/changes?from=${maxLsn}`);
  await expect(page.getByText(/here, and over \d+ more in this one commit/)).toBeVisible();
  await page.getByRole("link", { name: "Skip this transaction" }).click();
  await expect.poll(() => shownIds(page)).toEqual([99]);
});
