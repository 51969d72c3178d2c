import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

// The headless shell is the same engine, for half the processor time.
const executablePath = ["chromium-headless-shell", "chromium", "chromium-browser"]
  .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
  .find(existsSync);
if (!executablePath) throw new Error("These tests need chromium on the PATH.");

export default defineConfig({
  testMatch: "*.test.js",
  fullyParallel: true,
  workers: 2,
  forbidOnly: true,
  reporter: "list",
  // Limits for a busy machine. Nothing waits for them when all goes well.
  timeout: 180_000,
  expect: { timeout: 45_000 },
  use: {
    actionTimeout: 45_000,
    // Not UTC, and with no summer time.
    timezoneId: "Asia/Kolkata",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath,
      args: ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP other.test 127.0.0.1"],
    },
  },
});
