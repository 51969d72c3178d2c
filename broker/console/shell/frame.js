// What surrounds every page: the tabs, the user and the footer.

/** @import { Overview } from "../api/types.js" */
import { hasLogin, logins, logOut } from "../api/client.js";
import { byId, el, patch } from "../ui/dom.js";
import { link } from "../ui/route.js";

export function setUpFrame() {
  byId("skip").onclick = () => byId("page").focus();
  byId("zone").textContent = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
}

/**
 * @param {{path: string, title: string}[]} pages
 * @param {string} current
 */
export function showTabs(pages, current) {
  const tabs = pages.map(({ path, title }) =>
    el("a", { href: link(path), "aria-current": path === current && "page" }, title),
  );
  patch(byId("pages"), tabs);
}

/** @param {Overview} overview */
export function showAccount({ user, cluster }) {
  const leave = () => {
    logins.dispatchEvent(new Event("leaving"));
    logOut();
    // Nothing that this user read stays in memory.
    location.reload();
  };
  patch(
    byId("account"),
    el("span", { class: "who" }, el("b", {}, user), ` on ${cluster.node}`),
    hasLogin() && el("button", { type: "button", class: "quiet", onclick: leave }, "Log out"),
  );
}

export function clearFrame() {
  for (const id of ["pages", "account", "connection"]) byId(id).replaceChildren();
  byId("page").classList.remove("stale");
}
