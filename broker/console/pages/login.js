// The login form. Each submission is one attempt, and the address stays, so a shared link opens once
// the node takes the login.

import { logIn } from "../api/client.js";
import { el, patch } from "../ui/dom.js";
import { failure, field, form, notice, segments } from "../ui/parts.js";

/**
 * Shows the form until a login succeeds.
 * @param {HTMLElement} main
 * @param {boolean} ended Whether a login that worked has stopped working.
 * @returns {Promise<void>}
 */
export function askLogin(main, ended) {
  const required = true;
  const user = el("input", { required, autocomplete: "username", autocapitalize: "none" });
  const password = el("input", { type: "password", autocomplete: "current-password" });
  const token = el("input", { required, type: "password", autocomplete: "off", pattern: "[!-~]+" });
  token.title = "A token is ASCII, with no spaces.";
  const byPassword = [field("User", user), field("Password", password)];
  const fields = el("div", { class: "stack" }, byPassword);
  const way = segments("Log in with", { password: "A password", token: "A token" }, "password", (to) =>
    fields.replaceChildren(...(to === "token" ? [field("Token", token)] : byPassword)),
  );
  const outcome = el("div", {}, ended && notice("warning", "The node no longer takes your login."));
  const button = el("button", { type: "submit", class: "primary" }, "Log in");

  return new Promise((resolve) => {
    const submitted = async () => {
      const secret = token.isConnected ? token : password;
      button.disabled = true;
      try {
        const { value } = secret;
        await logIn(secret === token ? { token: value } : { user: user.value, password: value });
        resolve();
      } catch (error) {
        patch(outcome, failure(error));
        button.disabled = false;
        secret.select();
      }
    };
    const title = el("h1", {}, "Log in to Sillage");
    const advice = el("p", { class: "muted" }, "Use the same login as for SQL or the command line.");
    document.title = "Log in · Sillage";
    main.replaceChildren(
      form("card stack login", submitted, el("div", {}, title, advice), way, fields, outcome, button),
    );
    user.focus();
  });
}
