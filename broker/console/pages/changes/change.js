// One change: its kind, its row's key, and its cells. An update shows each changed cell before and
// after. Of a wide row only the first cells and the changed ones are built, until more are asked for.

/** @import { Entry } from "../../api/changes.js" */
/** @import { Gap, Value } from "../../api/types.js" */
import { el } from "../../ui/dom.js";
import { counted, localTime, word } from "../../ui/format.js";
import { link } from "../../ui/route.js";
import { sameValue, showText, showValue, token, valueText } from "../../ui/values.js";

const FIRST_CELLS = 12;
const WIDE_TEXT = 24;

/**
 * @typedef {object} Cell
 * @property {string} name
 * @property {Value} before
 * @property {Value} value After the change or, for a delete, before it.
 * @property {boolean} changed By an update.
 * @property {boolean} kept Whether the instance keeps this column's values.
 */

/**
 * @param {string} database
 * @param {Entry} entry
 */
export function showChange(database, entry) {
  const { change, schema } = entry;
  const kind = word(change.kind);
  const cells = cellsOf(entry);
  const subject = el(
    "div",
    { class: "subject" },
    el("span", { class: `kind ${kind.toLowerCase()}` }, kind),
    el("span", { class: "instance" }, schema.instance),
    cells.length > 0 && keyLink(database, entry, cells),
  );
  if (change.gap) return el("li", { class: "change" }, subject, showGap(change.gap));
  const body =
    kind === "Schema"
      ? el("code", { class: "statement" }, showValue({ textValue: change.statement }))
      : showCells(cells.filter((cell) => (cell.kept || cell.changed) && !schema.key.includes(cell.name)));
  const same = kind === "Update" && !cells.some((cell) => cell.changed);
  const remark = same && el("p", { class: "muted" }, "It ends the range as it began.");
  return el("li", { class: "change" }, subject, el("div", {}, body, remark));
}

/** @param {Gap} gap */
function showGap({ cause, fromPosition, toPosition, fromTime, toTime }) {
  /** @type {(lead: string, position: string, time?: string) => string} */
  const end = (lead, position, time) => {
    const parts = [position, time && `(${localTime(time)})`].filter(Boolean);
    return parts.length > 0 ? ` ${lead} ${parts.join(" ")}` : "";
  };
  const interval = end("after", fromPosition, fromTime) + end("up to", toPosition, toTime);
  return el("p", {}, `The source may have missed changes${interval}: `, showText(cause, 1024));
}

/**
 * @param {Entry} entry
 * @returns {Cell[]}
 */
function cellsOf({ change, schema }) {
  const image = change.after ?? change.before;
  if (!image) return [];
  const update = change.kind === "CHANGE_KIND_UPDATE";
  const mask = atob(change.updateMask);
  return schema.columns.map(({ name }, index) => {
    const before = change.before?.values[index] ?? {};
    const value = image.values[index] ?? {};
    const kept = !schema.keysOnly || schema.key.includes(name);
    // A net mask also has the cells that went back to what they were, so values come first.
    const masked = (mask.charCodeAt(mask.length - 1 - (index >> 3)) >> (index & 7)) & 1;
    const changed = update && (kept ? !sameValue(before, value) : masked === 1);
    return { name, before, value, changed, kept };
  });
}

/**
 * @param {string} database
 * @param {Entry} entry
 * @param {Cell[]} cells
 */
function keyLink(database, { schema }, cells) {
  if (schema.key.length === 0) return undefined;
  const key = schema.key.map((name) => {
    return valueText(cells.find((cell) => cell.name === name)?.value ?? {}) ?? "";
  });
  const href = link("history", { database, instance: schema.instance, key });
  const parts = key.flatMap((text, index) => [
    el("span", { class: "muted" }, `${index > 0 ? ", " : ""}${schema.key[index]} `),
    el("span", { class: "value" }, showText(text)),
  ]);
  return el("a", { class: "key", href, title: "The history of this row" }, parts);
}

/** @param {Cell[]} cells */
function showCells(cells) {
  const changed = cells.filter((cell) => cell.changed);
  const first = new Set([...new Set([...changed, ...cells])].slice(0, FIRST_CELLS));
  const list = el("dl", { class: "cells" }, cells.filter((cell) => first.has(cell)).map(showCell));
  if (first.size === cells.length) return list;
  const left = counted(cells.length - first.size, "more column");
  const alsoChanged = changed.length - FIRST_CELLS;
  const label = alsoChanged > 0 ? `Show ${left}, ${alsoChanged} of them changed` : `Show ${left}`;
  const more = el("button", { type: "button", class: "link" }, label);
  more.onclick = () => {
    list.replaceChildren(...cells.map(showCell));
    list.tabIndex = -1;
    list.focus();
    more.remove();
  };
  return el("div", {}, list, more);
}

/** @param {Cell} cell */
function showCell({ name, before, value, changed, kept }) {
  let content = [showValue(value)];
  if (!kept) content = [token("changed")];
  else if (changed) content = [el("del", {}, showValue(before)), el("ins", {}, ...content)];
  const wide = [before, value].some(
    ({ textValue, bytesValue }) => (textValue ?? bytesValue ?? "").length > WIDE_TEXT,
  );
  const className = `cell${changed ? " changed" : ""}${wide ? " wide" : ""}`;
  return el("div", { class: className }, el("dt", { title: name }, name), el("dd", {}, content));
}
