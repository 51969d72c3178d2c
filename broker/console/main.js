// The console: a frame, and one page at a time, chosen by the address.
//
// It alternates between a visit, in which the overview is polled and pages are shown, and the login
// form. A page lives until its signal: when the address changes or the login is refused, all of its
// calls end, and nothing of it stays on the screen.

/** @import { Overview } from "./api/types.js" */
import { hasLogin, logins } from "./api/client.js";
import { Monitor } from "./api/monitor.js";
import { changesPage } from "./pages/changes/page.js";
import { consumersPage } from "./pages/consumers/page.js";
import { historyPage } from "./pages/history.js";
import { askLogin } from "./pages/login.js";
import { overviewPage } from "./pages/overview/page.js";
import { tablePage } from "./pages/table.js";
import { undoPage } from "./pages/undo.js";
import { showConnection } from "./shell/connection.js";
import { clearFrame, setUpFrame, showAccount, showTabs } from "./shell/frame.js";
import { setUpKeys } from "./shell/keys.js";
import { setUpTheme } from "./shell/theme.js";
import { byId, el } from "./ui/dom.js";
import { empty } from "./ui/parts.js";
import { currentRoute } from "./ui/route.js";

/**
 * @typedef {object} Context What a page opens with.
 * @property {URLSearchParams} params
 * @property {Overview} overview
 * @property {AbortSignal} signal
 * @property {() => void} refresh Asks for a new overview at once.
 */

/**
 * @typedef {object} View
 * @property {HTMLElement[]} content
 * @property {(overview: Overview) => void} [update] Gets the first overview too, once on the screen.
 */

/**
 * A page that is `under` another has no tab of its own.
 * @type {{path: string, title: string, open: (context: Context) => View, under?: string}[]}
 */
const PAGES = [
  { path: "", title: "Overview", open: overviewPage },
  { path: "changes", title: "Changes", open: changesPage },
  { path: "history", title: "Row history", open: historyPage },
  { path: "consumers", title: "Consumers", open: consumersPage },
  { path: "table", title: "Tables", open: tablePage },
  { path: "undo", title: "Undo script", open: undoPage, under: "changes" },
];

const TABS = PAGES.filter(({ under }) => under === undefined);

const MISSING = {
  under: undefined,
  title: "No such page",
  /** @returns {View} */
  open: () => ({ content: [empty("No such page", "Check the link, or choose a page above.")] }),
};

const main = byId("page");

/** @param {AbortSignal} signal Ends the visit. */
async function visit(signal) {
  const monitor = new Monitor();
  let life = new AbortController();
  /** @type {View | undefined} */
  let view;

  function open() {
    const { path, params } = currentRoute();
    const page = PAGES.find((one) => one.path === path) ?? MISSING;
    document.title = `${page.title} · Sillage`;
    showTabs(TABS, page.under ?? path);
    const { overview } = monitor;
    if (!overview) return;
    life.abort();
    life = new AbortController();
    const focused = document.activeElement;
    view = page.open({ params, overview, signal: life.signal, refresh: () => monitor.refresh() });
    main.replaceChildren(...view.content);
    view.update?.(overview);
    scrollTo(0, 0);
    // A form that has opened its page anew keeps its place for the keyboard.
    if (focused && !focused.isConnected) {
      (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
    }
  }

  main.replaceChildren(el("p", { class: "loading" }, "Asking the node…"));
  open();
  addEventListener("hashchange", open, { signal });
  signal.addEventListener("abort", () => life.abort());
  await monitor.watch(signal, () => {
    showConnection(monitor);
    if (monitor.failure || !monitor.overview) return;
    showAccount(monitor.overview);
    if (view) view.update?.(monitor.overview);
    else open();
  });
}

setUpTheme();
setUpFrame();
setUpKeys();
for (;;) {
  const hadLogin = hasLogin();
  const refused = new AbortController();
  logins.addEventListener("refused", () => refused.abort(), { once: true });
  await visit(refused.signal);
  clearFrame();
  await askLogin(main, hadLogin);
}
