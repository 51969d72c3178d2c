// One screenful of a range, oldest first. The next one is a link that holds the position, so it can be
// shared, and the browser's Back is the way to the one before.

/** @import { Screen } from "../../api/changes.js" */
/** @import { ReadChangesRequest } from "../../api/types.js" */
import { readScreen } from "../../api/changes.js";
import { isRetryable } from "../../api/client.js";
import { el, patch } from "../../ui/dom.js";
import { counted } from "../../ui/format.js";
import { failure, notice } from "../../ui/parts.js";
import { reopen } from "../../ui/route.js";
import { Transactions } from "./transactions.js";

/**
 * @param {object} range
 * @param {ReadChangesRequest} range.request
 * @param {string} range.at The position to go on from. Empty on the first screen.
 * @param {(at: string) => string} range.linkTo
 * @param {HTMLElement} range.nothing What to show if the range has no change.
 * @param {(first: string) => string} range.remark Given the time of the first change.
 * @param {AbortSignal} range.signal
 */
export function showRange({ request, at, linkTo, nothing, remark, signal }) {
  const element = el("section", { class: "stack", "aria-label": "Results" });
  patch(element, el("p", { class: "loading" }, "Reading changes…"));

  /** @param {Screen} screen */
  function show(screen) {
    const { entries, last } = screen;
    const list = new Transactions(request.database, "oldest first");
    list.add(entries);
    const noun = request.mode ? "net change" : "change";
    const extent = last.more ? ", and more follow" : at ? ", to the end" : "";
    const summary = `${counted(entries.length, noun)}, oldest first${extent}. ${entries[0] ? remark(entries[0].change.time) : ""}`;
    const pager = () =>
      el(
        "div",
        { class: "buttons" },
        at && el("a", { class: "button", href: linkTo("") }, "First page"),
        last.more && el("a", { class: "button", href: linkTo(last.position) }, "Next page"),
      );
    if (entries.length === 0 && !at && !last.more) return patch(element, warnings(screen), nothing);
    patch(
      element,
      warnings(screen),
      el("div", { class: "bar" }, el("p", { class: "muted", role: "status" }, summary), pager()),
      list.element,
      last.partialTransaction && notice("neutral", "This transaction goes on in the next page."),
      entries.length > 5 && pager(),
    );
  }

  readScreen(at ? { ...request, from: { position: at } } : request, signal).then(show, (error) =>
    element.replaceChildren(failure(error, isRetryable(error) ? reopen : undefined)),
  );
  return element;
}

/**
 * What a reader could otherwise take to be complete.
 * @param {Screen} screen
 */
export function warnings({ clipped, newKey, last }) {
  return [
    newKey && notice("warning", `The table got another key at ${newKey}, so this starts after that.`),
    clipped &&
      notice("warning", "The range begins before the oldest change that is kept, so this starts there."),
    last.captureStopped && notice("warning", "Capture is stopped, so later commits are not here yet."),
  ];
}
