// The dialog that stands before every call that changes something. It opens with the focus away from
// the confirming button, and stays open with the cause if the call fails.

/** @import { Child } from "./dom.js" */
import { el, patch } from "./dom.js";
import { failure, form } from "./parts.js";

/**
 * @param {object} question
 * @param {string} question.title
 * @param {Child[]} question.body
 * @param {string} question.verb
 * @param {() => Promise<unknown>} question.act
 * @param {AbortSignal} question.signal Closes the dialog.
 */
export function confirm({ title, body, verb, act, signal }) {
  const outcome = el("div");
  const close = () => dialog.close();
  const cancel = el("button", { type: "button", autofocus: true, onclick: close }, "Cancel");
  const accept = el("button", { type: "submit", class: "primary" }, verb);
  const submitted = async () => {
    accept.disabled = true;
    patch(outcome);
    try {
      await act();
      close();
    } catch (error) {
      patch(outcome, failure(error));
      accept.disabled = false;
      accept.focus();
    }
  };
  const buttons = el("div", { class: "buttons" }, cancel, accept);
  const content = form("stack", submitted, el("h2", { id: "question" }, title), body, outcome, buttons);
  const dialog = el("dialog", { class: "card", "aria-labelledby": "question" }, content);
  dialog.onclose = () => {
    signal.removeEventListener("abort", close);
    dialog.remove();
  };
  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
}
