// Light or dark. It follows the system until the button chooses the other, and again once the button
// chooses the system's.

import { byId } from "../ui/dom.js";

const THEME = "sillage.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function setUpTheme() {
  const button = byId("theme");
  const system = () => (systemIsDark.matches ? "dark" : "light");
  const current = () => localStorage.getItem(THEME) ?? system();
  const other = () => (current() === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.setAttribute("data-theme", current());
    button.textContent = other() === "dark" ? "Dark" : "Light";
    button.setAttribute("aria-label", `Use the ${other()} theme`);
  };
  button.onclick = () => {
    if (other() === system()) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, other());
    apply();
  };
  systemIsDark.onchange = apply;
  apply();
}
