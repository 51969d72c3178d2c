// A list of changes, grouped by transaction. It never holds more than a screenful: the oldest go as
// new ones come. A transaction that arrives in several pages stays one group.

/** @import { Entry } from "../../api/changes.js" */
/** @import { Change } from "../../api/types.js" */
import { SCREENFUL } from "../../api/changes.js";
import { el } from "../../ui/dom.js";
import { count, counted, localTime } from "../../ui/format.js";
import { link } from "../../ui/route.js";
import { showText } from "../../ui/values.js";
import { showChange } from "./change.js";

/**
 * @typedef {object} Group
 * @property {string} lsn
 * @property {number} seen Its changes so far, shown or not.
 * @property {HTMLElement} element
 * @property {HTMLElement} list
 * @property {HTMLElement} tally
 */

export class Transactions {
  element = el("div", { class: "transactions" });
  /** @type {Group[]} Oldest first. */
  #groups = [];
  #shown = 0;
  #database;
  #order;

  /**
   * @param {string} database
   * @param {"oldest first" | "newest first"} order
   */
  constructor(database, order) {
    this.#database = database;
    this.#order = order;
  }

  /** @param {Entry[]} entries The next ones, in commit order. */
  add(entries) {
    const firstShown = Math.max(entries.length - SCREENFUL, 0);
    entries.forEach((entry, index) => {
      // What would go at once is not built, but counts if some of its transaction stays.
      if (index < firstShown && entry.change.lsn !== entries[firstShown]?.change.lsn) return;
      const group = this.#groupOf(entry.change);
      group.seen += 1;
      if (index < firstShown) return;
      group.list.append(showChange(this.#database, entry));
      this.#shown += 1;
    });
    this.#trim();
    for (const { seen, list, tally } of this.#groups) {
      const shown = list.childElementCount;
      const part = shown < seen ? `the last ${count(shown)} of ` : "";
      tally.textContent = seen > 1 ? part + counted(seen, "change") : "";
    }
  }

  /** @param {Change} change */
  #groupOf(change) {
    const last = this.#groups.at(-1);
    if (last?.lsn === change.lsn) return last;
    const list = el("ol");
    const tally = el("span", { class: "muted" });
    const header = showCommit(this.#database, change, tally);
    const element = el("article", { class: "card transaction" }, header, list);
    if (this.#order === "newest first") this.element.prepend(element);
    else this.element.append(element);
    const group = { lsn: change.lsn, seen: 0, element, list, tally };
    this.#groups.push(group);
    return group;
  }

  #trim() {
    for (; this.#shown > SCREENFUL; this.#shown -= 1) {
      const oldest = this.#groups[0];
      oldest?.list.firstElementChild?.remove();
      if (oldest?.list.childElementCount === 0) this.#groups.shift()?.element.remove();
    }
  }
}

/**
 * @param {string} database
 * @param {Change} change
 * @param {HTMLElement} tally
 */
function showCommit(database, { lsn, time, user, context, origin }, tally) {
  const href = link("changes", { database, from: lsn, to: lsn });
  return el(
    "header",
    {},
    el("time", { datetime: time, title: time }, localTime(time)),
    user && el("span", {}, el("span", { class: "muted" }, "by "), el("b", { class: "user" }, user)),
    context && el("span", { class: "context value", title: "Context" }, showText(context, 1024)),
    origin && showOrigin(origin),
    tally,
    el("a", { class: "lsn", href, title: "This whole transaction" }, lsn),
  );
}

/** @param {NonNullable<Change["origin"]>} origin */
function showOrigin({ position, time, transaction, resync }) {
  if (resync) return el("span", { class: "muted" }, "from a fresh copy of its source");
  return el(
    "span",
    { class: "muted" },
    "committed at the source ",
    time && el("time", { datetime: time, title: time }, localTime(time)),
    `, position ${position}`,
    transaction && `, transaction ${transaction}`,
  );
}
