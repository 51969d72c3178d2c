import { once } from "node:events";
import { createServer } from "node:http";
import { expect, shownIds, test } from "./support/fixtures.js";
import { freePort } from "./support/node.js";

/** @import { Page } from "@playwright/test" */

/**
 * @param {Page} page
 * @param {string} user
 * @param {string} password
 */
async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password", { exact: true }).fill(password);
  await page.getByRole("button", { name: "Log in" }).click();
}

test("a link opens after a login, and a refused login is not sent again", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  await node.captured("orders", "id int PRIMARY KEY");
  await node.insert("orders", [7]);
  await node.sql(`
    CREATE USER auditor PASSWORD 'größe 12 €';
    GRANT SELECT ON orders TO auditor;
    ALTER USER admin PASSWORD 'correct horse';`);
  node.password = "correct horse";
  allowFailedCalls(/status of 401/);
  await page.clock.install();
  // Counted in the page, so that none is still on its way to the test.
  const callsInAMinute = async () => {
    const counter = await page.evaluateHandle(() => {
      const counter = { calls: 0 };
      const send = fetch;
      window.fetch = (...call) => {
        counter.calls += 1;
        return send(...call);
      };
      return counter;
    });
    await page.clock.runFor(60_000);
    return counter.evaluate(({ calls }) => calls);
  };

  await page.goto(`${node.url}#/history?instance=dbo_orders&key=7`);
  await logIn(page, "auditor", "wrong");
  await expect(page.getByRole("alert")).toBeVisible();
  expect(await callsInAMinute()).toBe(0);
  await logIn(page, "auditor", "größe 12 €");
  await expect.poll(() => shownIds(page)).toEqual([7]);

  await page.reload();
  await expect(page.getByRole("banner")).toContainText("auditor on n1");
  expect(await page.context().storageState()).toEqual({ cookies: [], origins: [] });

  await node.sql("ALTER USER auditor PASSWORD 'another one'");
  await expect(page.getByText("The node no longer takes your login.")).toBeVisible();
  expect(await shownIds(page)).toEqual([]);
  expect(await callsInAMinute()).toBe(0);
  await logIn(page, "admin", "correct horse");
  await page.getByRole("button", { name: "Log out" }).click();
  await expect(page.getByRole("heading", { name: "Log in to Sillage" })).toBeVisible();
  expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
});

test("a user who logs in by token sees only what the role allows", async ({
  page,
  node,
  allowFailedCalls,
}) => {
  const token = "a-token-that-is-long-enough";
  await node.captured("orders", "id int PRIMARY KEY");
  await node.captured("salaries", "id int PRIMARY KEY");
  await node.insert("orders", [1]);
  await node.insert("salaries", [2]);
  await node.consumer("payroll", "dbo_salaries");
  await node.sql(`
    CREATE USER analyst TOKEN '${token}';
    CREATE ROLE analysts;
    GRANT SELECT ON orders TO analysts;
    GRANT analysts TO analyst;
    ALTER USER admin PASSWORD 'correct horse';`);
  allowFailedCalls(/status of 40[13]/);

  await page.goto(node.url);
  await page.getByRole("radio", { name: "A token" }).check();
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
  await expect(page.locator(".box b")).toHaveText(["Applications", "dbo.orders", "dbo_orders"]);
  await expect(page.locator(".chart:visible")).toHaveCount(0);
  await page.getByRole("link", { name: "Consumers", exact: true }).click();
  await expect(page.getByText("No consumers to show")).toBeVisible();
  await page.getByRole("link", { name: "Changes", exact: true }).click();
  await expect.poll(() => shownIds(page)).toEqual([1]);
  await page.goto(`${node.url}#/changes?instance=dbo_salaries`);
  await expect(page.getByRole("alert")).toContainText("SELECT");
});

test("a page of another origin can neither drive a node nor frame it", async ({ node, browser, context }) => {
  const path = "sillage.v1.CatalogService/CreateDatabase";
  /**
   * Tries each way in which a page can post, and waits for them all.
   * @param {{url: string, name: string}} target
   */
  const post = async ({ url, name }) => {
    const body = JSON.stringify({ name });
    const headers = { "Content-Type": "application/json" };
    await Promise.allSettled([
      fetch(url, { method: "POST", body, headers }),
      fetch(url, { method: "POST", body, mode: "no-cors" }),
      fetch(url, { method: "POST", body: new Blob([body]), mode: "no-cors" }),
    ]);
  };
  // As plain text, this form's one field is JSON.
  const form = `<form method="post" enctype="text/plain" action="${node.url}${path}">
    <button name='{"name":"by_form' value='"}'>Send</button></form>`;
  const port = await freePort();
  const site = createServer((request, response) => {
    response
      .setHeader("Content-Type", "text/html")
      .end(request.url === "/framing" ? `<iframe src="${node.url}"></iframe>` : form);
  });
  await once(site.listen(port, "127.0.0.1"), "listening");
  // Not the watched page: this one is meant to log errors. No policy of a page may be what stops it.
  const other = await browser.newPage({ bypassCSP: true });
  try {
    await other.goto(`http://127.0.0.1:${port}/`);
    await other.evaluate(post, { url: node.url + path, name: "by_origin" });
    const byForm = other.waitForResponse((response) => response.request().isNavigationRequest());
    await other.getByRole("button").click();
    expect((await byForm).status()).toBe(403);

    // Another site's name that has come to resolve to the node is the same origin to the browser.
    const rebound = `http://other.test:${node.port}/`;
    await other.goto(rebound);
    const byHost = other.waitForResponse(rebound + path);
    await other.evaluate(post, { url: rebound + path, name: "by_host" });
    expect((await byHost).status()).toBe(403);

    const framing = await context.newPage();
    const refusal = framing.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
    await framing.goto(`http://127.0.0.1:${port}/framing`);
    await refusal;
  } finally {
    await other.close();
    site.closeAllConnections();
    site.close();
  }

  // The same calls do work from the console's own page.
  const own = await context.newPage();
  const response = await own.goto(node.url);
  expect(response?.headers()["content-security-policy"]).toContain("default-src 'none'; script-src 'self'");
  await own.evaluate(post, { url: node.url + path, name: "by_console" });
  const { databases } = await node.call("CatalogService/ListDatabases", {});
  expect(databases).toMatchObject([{ name: "by_console" }, { name: "main" }]);
});
