// Shortcuts: a digit opens that tab, and "/" goes to the page's first field. None applies while the
// keys are needed for typing.

import { byId } from "../ui/dom.js";

const TYPING = "input:not([type=radio]), select, dialog";

export function setUpKeys() {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target instanceof Element && event.target.closest(TYPING)) return;
    if (event.key === "/") {
      const page = byId("page");
      const field = page.querySelector("input:not([type=radio])");
      if (!(field instanceof HTMLElement)) return;
      event.preventDefault();
      field.focus();
    } else if (/^[1-9]$/.test(event.key)) {
      byId("pages").querySelectorAll("a")[Number(event.key) - 1]?.click();
    }
  });
}
