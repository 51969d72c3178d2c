// Counts, sizes and times as text. Stored values never come through here: see values.js.

const WHOLE = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {string | number} number A whole one. As a string it can have any size. */
export function count(number) {
  return WHOLE.format(BigInt(number));
}

/**
 * @param {string | number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return ROUGH.format(perSecond < 10 ? perSecond : Math.round(perSecond));
}

/** @param {string | number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Number(bytes) || 1) / 10), units.length - 1);
  return `${ROUGH.format(Number(bytes) / 1024 ** power)} ${units[power]}`;
}

/**
 * A length of time in its two largest units, such as "3 h 20 min".
 * @param {number} seconds
 */
export function span(seconds) {
  if (seconds > 0 && seconds < 1) return "< 1 s";
  const whole = Math.max(Math.floor(seconds), 0);
  const parts = [
    `${Math.floor(whole / 86_400)} d`,
    `${Math.floor(whole / 3600) % 24} h`,
    `${Math.floor(whole / 60) % 60} min`,
    `${whole % 60} s`,
  ];
  const shown = (/** @type {string} */ part) => !part.startsWith("0");
  const first = parts.findIndex(shown);
  return first < 0
    ? "0 s"
    : parts
        .slice(first, first + 2)
        .filter(shown)
        .join(" ");
}

/**
 * In the browser's zone, as "2026-01-05 10:00:00".
 * @param {string | number} time
 */
export function localTime(time) {
  const date = new Date(time);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 19).replace("T", " ");
}

/**
 * The last word of an enum's name, as "Leader" for NODE_ROLE_LEADER.
 * @param {string} name
 */
export function word(name) {
  const last = name.slice(name.lastIndexOf("_") + 1);
  return last.charAt(0) + last.slice(1).toLowerCase();
}

/**
 * A node's messages have no capital and no full stop. A name such as n1 keeps its case.
 * @param {string} text
 */
export function sentence(text) {
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/(?<=[^.?])$/, ".");
}

/**
 * The name by which calls refer to a captured table.
 * @param {{tableSchema: string, tableName: string}} schema
 */
export function tableName(schema) {
  const part = (/** @type {string} */ name) =>
    /^["[]|\./.test(name) ? `[${name.replaceAll("]", "]]")}]` : name;
  return `${part(schema.tableSchema)}.${part(schema.tableName)}`;
}

/**
 * A name as one word of a POSIX shell.
 * @param {string} name
 */
export function shellWord(name) {
  return /^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
}
