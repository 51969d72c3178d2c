// The Tables page: the rows of one table as they were at a moment. Turning a page keeps the snapshot, so
// it does not open the address anew, but only notes the place in it.

/** @import { Rows } from "../api/snapshot.js" */
/** @import { DatabaseOverview } from "../api/types.js" */
/** @import { Context, View } from "../main.js" */
import { isRetryable } from "../api/client.js";
import { TableReader } from "../api/snapshot.js";
import { el, patch } from "../ui/dom.js";
import { count, localTime, tableName } from "../ui/format.js";
import { empty, failure, field, form, heading, noInstances, notice } from "../ui/parts.js";
import { placeField, secondBefore, stepLsn, toBound, toLsn } from "../ui/places.js";
import { go, link, note, reopen } from "../ui/route.js";
import { showText, showValue } from "../ui/values.js";
import { findNamed, instancePicker, schemasOf } from "./changes/picker.js";

/**
 * @typedef {object} Query
 * @property {string} database
 * @property {string} table
 * @property {string} moment
 * @property {string} commit The LSN of the commit that the user came from, if any.
 * @property {string} committed Its time, at its source if it has one.
 */

/** @param {DatabaseOverview | undefined} database */
function tablesOf(database) {
  return [...new Set(schemasOf(database).map(tableName))].map((name) => [name]);
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function tablePage({ params, overview, signal }) {
  const title = heading("Tables", "The rows of a table, as they were at any moment that is kept.");
  const hasTables = (/** @type {DatabaseOverview} */ one) => one.instances.length > 0;
  const fallback = params.has("table") ? undefined : overview.databases.find(hasTables);
  const database = params.get("database") ?? fallback?.name ?? "main";
  const within = findNamed(overview.databases, ({ name }) => name, database);
  const table = params.get("table") ?? tablesOf(within)[0]?.[0];
  if (table === undefined) {
    return {
      content: [title, noInstances()],
      update: ({ databases }) => !params.has("database") && databases.some(hasTables) && reopen(),
    };
  }
  /** @type {Query} */
  const query = {
    database,
    table,
    moment: params.get("moment") ?? "",
    commit: params.get("commit") ?? "",
    committed: params.get("committed") ?? "",
  };

  const moment = placeField("moment", "end", query.moment);
  moment.input.placeholder = "Now";
  const picker = instancePicker({ database, instances: [table] }, tablesOf, () => controls.requestSubmit());
  const submitted = () => {
    const chosen = picker.read();
    // A commit means nothing in another database.
    const kept = chosen.database === database ? query : {};
    go(link("table", { ...kept, database: chosen.database, table: chosen.instances, moment: moment.read() }));
  };
  const controls = form(
    "card query",
    submitted,
    field("Table", picker.element),
    field("As of", ...moment.elements),
    el("button", { id: "show", type: "submit", class: "primary" }, "Show"),
  );

  const known = findNamed(within?.instances ?? [], (one) => tableName(one.instance.schema), table);
  const clock =
    known?.source &&
    el("p", { class: "muted" }, `This is a mirror, so a time means a commit time at source ${known.source}.`);
  let found;
  try {
    const reader = new TableReader(database, table, toBound(query.moment, "end"), signal);
    const skip = params.get("skip") ?? "";
    found = showRows(query, reader, /^\d{1,15}$/.test(skip) ? Number(skip) : 0, signal);
  } catch (error) {
    // The address can hold a moment that is none.
    found = failure(error);
  }
  return {
    content: [title, el("div", { class: "stack" }, controls, clock, aroundCommit(query)), found],
    update: ({ databases }) => picker.update(databases),
  };
}

/**
 * The moments around the commit that the user came from.
 * @param {Query} query
 */
function aroundCommit(query) {
  const { database, committed } = query;
  const lsn = toLsn(query.commit);
  if (!lsn) return undefined;
  const earlier = secondBefore(committed);
  /** @type {(id: string, label: string, moment: string) => HTMLElement} */
  const choice = (id, label, moment) => {
    const href = link("table", { ...query, moment });
    return el("a", { id, class: "button", href, "aria-current": moment === query.moment && "true" }, label);
  };
  return el(
    "nav",
    { class: "bar", "aria-label": "Around the commit" },
    el(
      "p",
      {},
      "Commit ",
      el("a", { class: "lsn", href: link("changes", { database, from: lsn, to: lsn }) }, lsn),
      earlier && [" of ", el("time", { datetime: committed, title: committed }, localTime(committed))],
    ),
    el(
      "div",
      { class: "buttons" },
      earlier && choice("earlier", "1 second before", earlier),
      choice("before", "Just before", stepLsn(lsn, -1)),
      choice("after", "Just after", lsn),
      el("a", { class: "button", href: link("undo", { database, lsn }) }, "Undo script"),
    ),
  );
}

/**
 * @param {Query} query
 * @param {TableReader} reader
 * @param {number} first How many rows to pass over.
 * @param {AbortSignal} signal
 */
function showRows(query, reader, first, signal) {
  const bar = el("div", { class: "bar" });
  const body = el("div", { class: "stack" }, el("p", { class: "loading" }, "Reading the table…"));
  const element = el("section", { class: "stack", "aria-label": "Results", tabindex: -1 }, bar, body);
  let noted = first;

  /** @param {number} start */
  async function turn(start) {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    const hadFocus = element.contains(document.activeElement);
    try {
      const page = await reader.read(start);
      signal.throwIfAborted();
      show(page);
    } catch (error) {
      if (signal.aborted) return;
      patch(bar);
      body.replaceChildren(failure(error, isRetryable(error) ? () => turn(start) : undefined));
    }
    element.ariaBusy = null;
    // The button that was pressed can be gone.
    if (hadFocus && document.activeElement === document.body) element.focus({ preventScroll: true });
  }

  /** @param {Rows} page */
  function show(page) {
    const { lsn, rows, start, more } = page;
    // "Now" moves on, so a later page of it is named by its LSN.
    const moment = query.moment || (start > 0 ? lsn : "");
    if (start !== noted) note(link("table", { ...query, moment, skip: start > 0 ? String(start) : "" }));
    noted = start;
    const end = start + rows.length;
    const extent = rows.length > 0 ? `Rows ${count(start + 1)} to ${count(end)}` : "No rows";
    const total = more ? ", and more follow," : rows.length > 0 ? ` of ${count(end)},` : "";
    const href = link("table", { ...query, moment: lsn });
    const exact = el("a", { class: "lsn", href, title: "A link to exactly this moment" }, lsn);
    /** @type {(label: string, to: number) => HTMLElement} */
    const button = (label, to) =>
      el("button", { type: "button", "data-key": label, onclick: () => turn(to) }, label);
    patch(
      bar,
      el("p", { class: "muted", role: "status" }, `${extent}${total} as of LSN `, exact),
      el(
        "div",
        { class: "buttons" },
        page.previous > 0 && button("First page", 0),
        start > 0 && button("Previous page", page.previous),
        more && button("Next page", end),
      ),
    );
    const none =
      start > 0
        ? empty("No more rows", `The table had ${count(start)} at that moment.`)
        : empty("The table was empty", "Choose an earlier moment to see rows that were deleted.");
    const again = "The snapshot had expired, and the table has no key to go on from, so this starts again.";
    body.replaceChildren(
      ...(page.restarted ? [notice("warning", again)] : []),
      rows.length > 0 ? grid(query.table, page) : none,
    );
  }

  turn(first);
  return element;
}

/**
 * @param {string} name
 * @param {Rows} page
 */
function grid(name, { table, rows }) {
  const head = table.columns.map((column) => {
    const key = table.primaryKey.includes(column.name) && [" ", el("small", {}, "key")];
    return el("th", { scope: "col" }, el("span", { class: "value" }, showText(column.name)), key);
  });
  const lines = rows.map(({ values }) => {
    const cells = values.map((value) => el("td", {}, showValue(value)));
    return el("tr", {}, cells);
  });
  // It scrolls by itself, so the keyboard must be able to reach it.
  return el(
    "div",
    { class: "card rows", role: "region", "aria-label": `Rows of ${name}`, tabindex: 0 },
    el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, lines)),
  );
}
