// Stored values, shown exactly. Integers and decimals stay the text that the node sent. Whatever is
// the console's own word and not the value, such as NULL or an unseen character, is a `.token`.

/** @import { Value } from "../api/types.js" */
import { el } from "./dom.js";
import { counted } from "./format.js";

const PREVIEW = 160;
const MOST = 100_000;
// Control characters but tab and newline, and those that hide or reorder text.
const UNSEEN = /((?:(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff])+)/u;

/**
 * The text that a node reads back as the same value, or null for NULL.
 * @param {Value} value
 */
export function valueText(value) {
  if (value.bytesValue !== undefined) return hex(value.bytesValue);
  if (Object.is(value.doubleValue, -0)) return "-0";
  const plain = value.textValue ?? value.integerValue ?? value.doubleValue ?? value.boolValue;
  return plain === undefined ? null : String(plain);
}

/** @param {string} base64 */
function hex(base64) {
  const digits = (/** @type {string} */ byte) => byte.charCodeAt(0).toString(16).padStart(2, "0");
  // A value can have 64 MiB, and no more than this is ever shown.
  const bytes = atob(base64.slice(0, MOST));
  return `0x${Array.from(bytes, digits).join("").toUpperCase()}`;
}

/**
 * @param {Value} one
 * @param {Value} other
 */
export function sameValue(one, other) {
  return Object.is(Object.values(one)[0], Object.values(other)[0]);
}

/** @param {string} text */
export function token(text) {
  return el("span", { class: "token" }, text);
}

/**
 * A value, with a button for the rest if it is long.
 * @param {Value} value
 */
export function showValue(value) {
  const text = valueText(value);
  if (text === null) return el("span", { class: "value" }, token("NULL"));
  const shown = el("span", { class: "value" }, showText(text));
  if (text.length <= PREVIEW) return shown;
  const more = el("button", { type: "button", class: "link" }, "Show all");
  more.onclick = () => {
    const cut = text.length > MOST ? [token(`cut at ${counted(MOST, "character")}`)] : [];
    shown.replaceChildren(...showText(text, MOST), ...cut);
    shown.classList.add("long");
    shown.tabIndex = 0;
    shown.focus();
  };
  shown.append(" ", more);
  return shown;
}

/**
 * The start of a stored text.
 * @param {string} text
 */
export function showText(text, limit = PREVIEW) {
  if (text === "") return [token("empty")];
  const start = text.length > limit ? `${text.slice(0, limit).replace(/\p{Cs}$/u, "")}…` : text;
  const escaped = (/** @type {string} */ run) =>
    Array.from(run, (one) => `U+${one.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  return start.split(UNSEEN).map((run, index) => (index % 2 ? token(escaped(run).join(" ")) : run));
}
