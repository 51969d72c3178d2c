// Reading changes: a screenful of a range, or the stream as it comes.
//
// A read goes on only from the position of the last page that it has handed over. Any call can
// therefore fail and be made again, with no gap and no duplicate.

/** @import { Change, ChangeSchema, Page, ReadChangesRequest } from "./types.js" */
import { CallError, call, isRetryable } from "./client.js";
import { sleep } from "./time.js";

/** The most changes that a screen holds. */
export const SCREENFUL = 200;

const WAIT_SECONDS = 20;
const REST_MS = 200;
const RETRY_MS = 1000;
const COUNTED_PAGES = 8;
// The first page of a net range takes as long as reading all of it.
const RANGE_PATIENCE_MS = 600_000;

/** @typedef {{change: Change, schema: ChangeSchema}} Entry */

/**
 * @typedef {object} Screen
 * @property {Entry[]} entries
 * @property {Page} last The page that it ends with.
 * @property {boolean} clipped Whether it starts at the oldest change, as the range began before that.
 * @property {string | undefined} [newKey] The LSN of a change of key, after which a read by key starts.
 */

/**
 * Reads until the range ends or the screen is full.
 * @param {ReadChangesRequest} request
 * @param {AbortSignal} signal
 * @returns {Promise<Screen>}
 */
export async function readScreen(request, signal) {
  const options = { signal, patienceMs: RANGE_PATIENCE_MS };
  let { page, clipped, newKey } = await readFirst({ ...request, limits: { maxRows: SCREENFUL } }, options);
  const entries = entriesOf(page);
  // A filter leaves pages short or empty. Any other page is as full as its limits allow.
  while (request.filters && page.more && entries.length < SCREENFUL) {
    const limits = { maxRows: SCREENFUL - entries.length };
    page = await read({ ...request, from: { position: page.position }, limits }, options);
    entries.push(...entriesOf(page));
  }
  return { entries, last: page, clipped, newKey };
}

/**
 * Counts the changes of a transaction that follow a page which ends inside it, as far as a few pages go.
 * @param {ReadChangesRequest} request
 * @param {string} position
 * @param {string} lsn
 * @param {AbortSignal} signal
 * @returns {Promise<{changes: number, end?: string}>} With the position of its end, if that was reached.
 */
export async function countRest(request, position, lsn, signal) {
  let changes = 0;
  for (let pages = 0; pages < COUNTED_PAGES; pages += 1) {
    const page = await read({ ...request, from: { position }, to: { lsn } }, { signal });
    changes += page.changes.length;
    position = page.position;
    if (!page.partialTransaction) return { changes, end: position };
  }
  return { changes };
}

/**
 * @typedef {object} Follower
 * @property {(screen: Screen) => void} take Gets each page once, an empty one too.
 * @property {(error: unknown) => void} stall Hears of each failure that is tried again.
 */

/**
 * Follows an open range by long polls. It ends only by throwing: at the signal, or at a failure
 * that trying again cannot mend.
 * @param {ReadChangesRequest} request
 * @param {Follower} follower
 * @param {AbortSignal} signal
 */
export async function follow(request, { take, stall }, signal) {
  const options = { signal, patienceMs: (WAIT_SECONDS + 10) * 1000 };
  // The first call does not wait, so that "now" is a position before anything can be missed.
  /** @type {ReadChangesRequest} */
  let next = { ...request, limits: { maxRows: 5 * SCREENFUL } };
  for (;;) {
    try {
      const { page, clipped } = await readFirst(next, options);
      signal.throwIfAborted();
      take({ entries: entriesOf(page), last: page, clipped });
      // A local read needs no leader, so an election does not break it off.
      const from = { position: page.position };
      next = { ...next, from, freshness: "FRESHNESS_LOCAL", wait: `${WAIT_SECONDS}s` };
      if (!page.more) await sleep(REST_MS, signal);
    } catch (error) {
      if (!isRetryable(error)) throw error;
      stall(error);
      // Nor does a call after a failure wait, so that the recovery shows at once.
      next = { ...next, wait: "0s" };
      await sleep(RETRY_MS, signal);
    }
  }
}

/**
 * Reads a page. A typed start that lies before what is kept gives way to the oldest change. A
 * position never does, as that would hide a gap. A read by key starts after the last change of key.
 * @param {ReadChangesRequest} request
 * @param {import("./client.js").CallOptions} options
 * @returns {Promise<{page: Page, clipped: boolean, newKey?: string}>}
 */
async function readFirst(request, options) {
  try {
    return { page: await read(request, options), clipped: false };
  } catch (error) {
    const newKey = error instanceof CallError && error.reason === "INVALID_REQUEST" && error.facts.lsn;
    if (newKey && "oldest" in request.from) {
      const page = await read({ ...request, from: { afterLsn: newKey } }, options);
      return { page, clipped: false, newKey };
    }
    const expired = error instanceof CallError && error.reason === "LSN_EXPIRED";
    if (!expired || "position" in request.from) throw error;
    const page = await read({ ...request, from: { oldest: {} } }, options).catch((second) => {
      // If the range also ends before the oldest change, the first refusal says it best.
      throw second instanceof CallError && second.reason === "RANGE_REVERSED" ? error : second;
    });
    return { page, clipped: true };
  }
}

/**
 * @param {ReadChangesRequest} request
 * @param {import("./client.js").CallOptions} options
 */
async function read(request, options) {
  /** @type {{page: Page}} */
  const answer = await call("ChangeService/ReadChanges", request, options);
  return answer.page;
}

/** @param {Page} page */
function entriesOf(page) {
  const schemas = new Map(page.schemas.map((schema) => [schema.id, schema]));
  return page.changes.map((change) => {
    const schema = schemas.get(change.schemaId);
    if (!schema) throw new Error(`The page lacks the schema of the change at ${change.lsn}.`);
    return { change, schema };
  });
}

/**
 * With no leader, nobody can say what the latest commit is, so a read takes what the node has.
 * @param {import("./types.js").Overview} overview
 */
export function freshness(overview) {
  return overview.cluster.leader ? "FRESHNESS_LATEST" : "FRESHNESS_LOCAL";
}
