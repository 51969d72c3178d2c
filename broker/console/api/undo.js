// Reading the script that takes a commit back. It can be far larger than a tab should hold, and its
// stream can break off, so its whole text is handed over only once the last part has come.

/** @import { UndoPart } from "./types.js" */
import { CallError, callForLines } from "./client.js";

/** The most of an answer that is read. */
export const MOST_BYTES = 16 << 20;

// A node writes the whole script before it sends any of it.
const PATIENCE_MS = 600_000;

/**
 * @typedef {object} Script
 * @property {UndoPart | undefined} first Nothing if even that part is too large.
 * @property {string | undefined} whole Nothing if the script is too large.
 */

/**
 * @param {string} database
 * @param {string} lsn
 * @param {AbortSignal} signal
 * @returns {Promise<Script>}
 */
export async function readUndo(database, lsn, signal) {
  const options = { signal, patienceMs: PATIENCE_MS };
  /** @type {{lines: UndoPart[], cut: boolean}} */
  const { lines, cut } = await callForLines("ChangeService/Undo", { database, lsn }, MOST_BYTES, options);
  if (lines.at(-1)?.last) return { first: lines[0], whole: lines.map(({ sql }) => sql).join("") };
  if (cut) return { first: lines[0], whole: undefined };
  throw new CallError("UNREACHABLE", "", "The script broke off before its end, so none of it is shown.");
}
