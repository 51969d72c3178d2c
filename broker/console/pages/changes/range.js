// One screenful of a range, oldest first. The next one is a link that holds the position, so it can be
// shared, and the browser's Back is the way to the one before.

/** @import { Screen } from "../../api/changes.js" */
/** @import { ReadChangesRequest } from "../../api/types.js" */
import { countRest, readScreen } from "../../api/changes.js";
import { isRetryable } from "../../api/client.js";
import { el, patch } from "../../ui/dom.js";
import { count, counted } from "../../ui/format.js";
import { failure, notice } from "../../ui/parts.js";
import { reopen } from "../../ui/route.js";
import { Transactions } from "./transactions.js";

/**
 * @param {object} range
 * @param {ReadChangesRequest} range.request
 * @param {string} range.at The position to go on from. Empty on the first screen.
 * @param {(at: string) => string} range.linkTo
 * @param {(lsn: string) => string} [range.linkAfter] The rest of the range, after a transaction.
 * @param {HTMLElement} range.nothing What to show if the range has no change.
 * @param {(first: string) => string} range.remark Given the time of the first change.
 * @param {AbortSignal} range.signal
 */
export function showRange({ request, at, linkTo, linkAfter, nothing, remark, signal }) {
  const element = el("section", { class: "stack", "aria-label": "Results" });
  patch(element, el("p", { class: "loading" }, "Reading changes…"));
  const lastLsn = request.to && "lsn" in request.to && request.to.lsn;

  /** @param {Screen} screen */
  function show(screen) {
    const { entries, last } = screen;
    const list = new Transactions(request.database, "oldest first", Boolean(request.mode));
    list.add(entries);
    const noun = request.mode ? "net change" : "change";
    const extent = last.more ? ", and more follow" : at ? ", to the end" : "";
    const summary = `${counted(entries.length, noun)}, oldest first${extent}. ${entries[0] ? remark(entries[0].change.time) : ""}`;
    const open = last.partialTransaction && !request.mode && linkAfter && entries.at(-1)?.change.lsn;
    const pager = () =>
      el(
        "div",
        { class: "buttons" },
        at && el("a", { class: "button", href: linkTo("") }, "First page"),
        last.more && el("a", { class: "button", href: linkTo(last.position) }, "Next page"),
        open &&
          open !== lastLsn &&
          el("a", { class: "button skip", href: linkAfter(open) }, "Skip this transaction"),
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
    if (open) measure(list, last.position, open);
  }

  /**
   * Says how large the transaction is that the screen ends inside.
   * @param {Transactions} list
   * @param {string} position
   * @param {string} lsn
   */
  async function measure(list, position, lsn) {
    list.goesOn("more");
    // The screen is right with no count, too.
    const rest = await countRest(request, position, lsn, signal).catch(() => undefined);
    if (!rest) return;
    list.goesOn(`${rest.end ? "" : "over "}${count(rest.changes)} more`);
    if (!rest.end) return;
    // Unlike an LSN, a position leaves out no instance that is younger than it.
    for (const skip of element.querySelectorAll(".skip")) skip.setAttribute("href", linkTo(rest.end));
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
