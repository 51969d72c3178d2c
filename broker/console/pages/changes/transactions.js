// A list of changes, grouped by transaction. It never holds more than a screenful: the oldest go as
// new ones come. A transaction that arrives in several pages stays one group.

/** @import { Entry } from "../../api/changes.js" */
/** @import { Change } from "../../api/types.js" */
import { SCREENFUL } from "../../api/changes.js";
import { el } from "../../ui/dom.js";
import { count, counted, localTime, tableName } from "../../ui/format.js";
import { stepLsn } from "../../ui/places.js";
import { link } from "../../ui/route.js";
import { showText } from "../../ui/values.js";
import { showChange } from "./change.js";

/** The most tables that a transaction links to. The Tables page has the others. */
const LINKED_TABLES = 4;

/**
 * @typedef {object} Group
 * @property {string} lsn
 * @property {number} seen Its changes so far, shown or not.
 * @property {HTMLElement} element
 * @property {HTMLElement} list
 * @property {HTMLElement} tally
 * @property {HTMLElement} actions
 * @property {Set<string>} tables Those that it links to.
 */

export class Transactions {
  element = el("div", { class: "transactions" });
  /** @type {Group[]} Oldest first. */
  #groups = [];
  #shown = 0;
  #database;
  #order;
  #isNet;

  /**
   * @param {string} database
   * @param {"oldest first" | "newest first"} order
   * @param {boolean} [isNet] A group of net changes is not what its commit did, so it offers no undo.
   */
  constructor(database, order, isNet = false) {
    this.#isNet = isNet;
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
      if (!this.#isNet) this.#offerPast(group, entry);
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

  /**
   * Says that the last transaction has more changes than are shown.
   * @param {string} more Such as "30 more".
   */
  goesOn(more) {
    const last = this.#groups.at(-1);
    if (last) last.tally.textContent = `${counted(last.seen, "change")} here, and ${more} in this one commit`;
  }

  /**
   * Links a transaction to its undo script, and to each table as it was just before.
   * @param {Group} group
   * @param {Entry} entry
   */
  #offerPast({ lsn, actions, tables }, { change, schema }) {
    const table = tableName(schema);
    if (change.gap || tables.has(table) || tables.size === LINKED_TABLES) return;
    const database = this.#database;
    if (tables.size === 0) actions.append(el("a", { href: link("undo", { database, lsn }) }, "Undo script"));
    tables.add(table);
    // A mirror's past goes by the clock of its source.
    const committed = change.origin?.time ?? change.time;
    const href = link("table", { database, table, moment: stepLsn(lsn, -1), commit: lsn, committed });
    actions.lastChild?.before(el("a", { href }, showText(table), " just before"));
  }

  /** @param {Change} change */
  #groupOf(change) {
    const last = this.#groups.at(-1);
    if (last?.lsn === change.lsn) return last;
    const list = el("ol");
    const tally = el("span", { class: "muted" });
    const actions = el("span", { class: "actions" });
    const header = showCommit(this.#database, change, tally, actions);
    const element = el("article", { class: "card transaction" }, header, list);
    if (this.#order === "newest first") this.element.prepend(element);
    else this.element.append(element);
    const group = { lsn: change.lsn, seen: 0, element, list, tally, actions, tables: new Set() };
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
 * @param {HTMLElement} actions
 */
function showCommit(database, { lsn, time, user, context, origin }, tally, actions) {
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
    actions,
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
