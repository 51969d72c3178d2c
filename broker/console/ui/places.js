// Places in the stream, as people type them.
//
// Typed text is pinned to a place that means the same to everyone at any time: "oldest", an LSN, or
// a time in UTC. Links hold pinned places.

/** @import { Start } from "../api/types.js" */
import { now } from "../api/time.js";
import { el } from "./dom.js";
import { localTime } from "./format.js";

const LSN = /^0x([\da-f]{1,20})$/;
const AGO = /^(\d{1,6}) ?(s|sec|second|m|min|minute|h|hour|d|day)s? ago$/;
const TIME = /^(\d{4}-\d\d-\d\d)?(?:(?:^|[ t])(\d\d?:\d\d)(?:(:\d\d)(\.\d{1,9})?)? ?(z|[+-]\d\d:\d\d)?)?$/;
const UTC = /^(.+T.{8})(\.\d+)?Z$/;
/** @type {Record<string, number>} */
const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const HINT = "Give an LSN, a time such as 2026-01-05 10:00, or “15 minutes ago”.";

/**
 * @param {string} typed
 * @param {"start" | "end"} side A day with no time can only be a start.
 * @returns {string | undefined} The place, or nothing if the text names none.
 */
function pin(typed, side) {
  const text = typed.trim().toLowerCase();
  if (text === "") return "";
  if (text === "oldest") return side === "start" ? text : undefined;
  if (text === "now") return new Date(now()).toISOString();
  const lsn = toLsn(text);
  if (lsn) return lsn;
  const [, amount, unit] = AGO.exec(text) ?? [];
  if (unit) return utc(now() - Number(amount) * (UNIT_MS[unit.charAt(0)] ?? 0), "");
  return pinTime(text, side);
}

/**
 * @param {string} text
 * @returns {string | undefined} The LSN with all its digits, or nothing if the text is none.
 */
export function toLsn(text) {
  const [, digits] = LSN.exec(text.toLowerCase()) ?? [];
  return digits && `0x${digits.toUpperCase().padStart(20, "0")}`;
}

/**
 * The LSN just before or just after another. It need not be that of a commit.
 * @param {string} lsn
 * @param {-1 | 1} step
 */
export function stepLsn(lsn, step) {
  return toLsn(`0x${(BigInt(lsn) + BigInt(step)).toString(16)}`) ?? lsn;
}

/**
 * @param {string} time In UTC. Its fraction keeps every digit.
 * @returns {string | undefined} Nothing if the text is no such time.
 */
export function secondBefore(time) {
  const [, whole, fraction = ""] = UTC.exec(time) ?? [];
  const ms = Date.parse(`${whole}Z`);
  return whole && !Number.isNaN(ms) ? utc(ms - 1000, fraction) : undefined;
}

/**
 * @param {string} text
 * @param {"start" | "end"} side
 */
function pinTime(text, side) {
  const match = TIME.exec(text);
  if (!match || (side === "end" && !match[2])) return undefined;
  const today = localTime(now()).slice(0, 10);
  const [, day = today, minute = "00:00", second = ":00", fraction = "", zone = ""] = match;
  const wall = `${day}T${minute.padStart(5, "0")}${second}`;
  const ms = Date.parse(wall + zone.toUpperCase());
  if (Number.isNaN(ms)) return undefined;
  // `Date` rolls February 30 on, and so an hour that a change of the clocks skips.
  const read = zone ? utc(Date.parse(`${wall}Z`), "") : localTime(ms).replace(" ", "T");
  return read.startsWith(wall) ? utc(ms, fraction) : undefined;
}

/**
 * @param {number} ms
 * @param {string} fraction
 */
function utc(ms, fraction) {
  return `${new Date(ms).toISOString().slice(0, -5)}${fraction}Z`;
}

/**
 * @param {string} text A place from a link, which may have been written by hand.
 * @param {"start" | "end"} side
 * @returns {Start | undefined} Nothing for empty text.
 */
export function toBound(text, side) {
  const place = pin(text, side);
  if (place === undefined) throw new Error(`“${text}” is no place to ${side}. ${HINT}`);
  if (place === "") return undefined;
  if (place === "oldest") return { oldest: {} };
  return place.startsWith("0x") ? { lsn: place } : { time: place };
}

/**
 * A field for a place, which its form refuses while it names none.
 * @param {string} id
 * @param {"start" | "end"} side
 * @param {string} place What it starts with.
 */
export function placeField(id, side, place) {
  const [, whole, fraction = ""] = UTC.exec(place) ?? [];
  const shown = whole && pin(place, side) ? localTime(`${whole}Z`) + fraction : place;
  const input = el("input", { id, value: shown, list: `${id}-hints`, autocomplete: "off" });
  input.spellcheck = false;
  const check = () => input.setCustomValidity(pin(input.value, side) === undefined ? HINT : "");
  input.oninput = check;
  check();
  const hints = ["5 minutes ago", "1 hour ago", "1 day ago", side === "start" ? "oldest" : "now"];
  const options = hints.map((value) => el("option", { value }));
  return {
    input,
    elements: [input, el("datalist", { id: `${id}-hints` }, options)],
    // Local text is ambiguous in the hour that the clocks repeat, so an untouched place stays.
    read: () => pin(input.value === shown ? place : input.value, side) ?? "",
  };
}
