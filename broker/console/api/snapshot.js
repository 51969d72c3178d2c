// One table as of one moment, read page by page. The cluster holds a snapshot for it, which costs disk
// and is one of few, so that is released as soon as the reader has gone, and soon expires if it is not.

/** @import { Snapshot, SnapshotPage, Table, Value } from "./types.js" */
import { CallError, call, hasLogin, logins } from "./client.js";

/** The most rows that a screen holds. */
export const PAGE_ROWS = 100;

const SKIP_ROWS = 10_000;
const KEEP_FOR = "120s";
// The past of a table is worked out from all its changes since.
const PATIENCE_MS = 600_000;

/**
 * @typedef {object} Rows
 * @property {string} lsn The LSN that the moment meant.
 * @property {Table} table With the columns of that moment.
 * @property {{values: Value[]}[]} rows
 * @property {number} start How many rows come before these.
 * @property {number} previous The start of the page before.
 * @property {boolean} more
 * @property {boolean} restarted Whether this is the first page in place of the one asked for.
 */

export class TableReader {
  /** @type {Snapshot | undefined} */
  #snapshot;
  /** @type {Map<number, string>} The snapshot's page tokens, by how many rows come before them. */
  #tokens = new Map();
  #neededLogin = hasLogin();
  #database;
  #table;
  #moment;
  #signal;

  /**
   * @param {string} database
   * @param {string} table
   * @param {object | undefined} moment An LSN or a time. With none, it is now.
   * @param {AbortSignal} signal
   */
  constructor(database, table, moment, signal) {
    this.#database = database;
    this.#table = table;
    this.#moment = moment;
    this.#signal = signal;
    const release = () => this.#release();
    signal.addEventListener("abort", release);
    addEventListener("pagehide", release, { signal });
    logins.addEventListener("leaving", release, { signal });
  }

  /**
   * Reads a page. One read runs at a time.
   * @param {number} start
   * @returns {Promise<Rows>}
   */
  async read(start) {
    const held = this.#snapshot;
    try {
      return await this.#page(held ?? (await this.#create()), start);
    } catch (error) {
      this.#release();
      if (!held || !(error instanceof CallError && error.reason === "SNAPSHOT_EXPIRED")) throw error;
    }
    const fresh = await this.#create();
    // With no key, two snapshots need not have their rows in the same order.
    const restarted = start > 0 && fresh.tables[0].primaryKey.length === 0;
    return { ...(await this.#page(fresh, restarted ? 0 : start)), restarted };
  }

  async #create() {
    const request = { database: this.#database, tables: [this.#table], keepFor: KEEP_FOR, ...this.#moment };
    // The signal does not end this call, as only its answer names what is to be released.
    /** @type {{snapshot: Snapshot}} */
    const { snapshot } = await call("TableService/CreateSnapshot", request, { patienceMs: PATIENCE_MS });
    this.#snapshot = snapshot;
    this.#tokens = new Map([[0, ""]]);
    this.#moment = { lsn: snapshot.lsn };
    if (this.#signal.aborted) this.#release();
    this.#signal.throwIfAborted();
    return snapshot;
  }

  /**
   * Reads on from the nearest known token, and passes over the rows before `wanted`.
   * @param {Snapshot} snapshot
   * @param {number} wanted
   * @returns {Promise<Rows>}
   */
  async #page({ id, lsn, tables: [table] }, wanted) {
    const options = { signal: this.#signal, patienceMs: PATIENCE_MS };
    let start = this.#knownBefore(wanted + 1);
    for (;;) {
      const skipping = start < wanted;
      const limits = { maxRows: skipping ? Math.min(wanted - start, SKIP_ROWS) : PAGE_ROWS };
      const request = { snapshot: id, table: this.#table, limits, pageToken: this.#tokens.get(start) };
      /** @type {SnapshotPage} */
      const { rows, nextPageToken } = await call("TableService/ReadSnapshot", request, options);
      const more = nextPageToken !== "";
      if (more) this.#tokens.set(start + rows.length, nextPageToken);
      if (more && (skipping || rows.length === 0)) {
        start += rows.length;
        continue;
      }
      if (skipping) start += rows.length;
      // One page has it all, so nothing more will be read.
      if (start === 0 && !more) this.#release();
      const previous = Math.max(this.#knownBefore(start), start - PAGE_ROWS);
      return { lsn, table, rows: skipping ? [] : rows, start, previous, more, restarted: false };
    }
  }

  /** @param {number} place */
  #knownBefore(place) {
    return Math.max(0, ...[...this.#tokens.keys()].filter((known) => known < place));
  }

  #release() {
    const snapshot = this.#snapshot?.id;
    this.#snapshot = undefined;
    if (!snapshot || (this.#neededLogin && !hasLogin())) return;
    // If this fails, the snapshot expires.
    call("TableService/ReleaseSnapshot", { snapshot }, { keepalive: true }).catch(() => {});
  }
}
