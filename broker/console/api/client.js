// Calls to the node that served the console, and the login that goes with them.
//
// The login lives in this tab's sessionStorage, never in a cookie, so the browser sends it for no
// other site. A refused login is forgotten at once and never sent again, as a node limits failures.

const ROOT = new URL("../../", import.meta.url);
const LOGIN = "sillage.login";
const PATIENCE_MS = 15_000;

/** A call that failed, or got no answer. */
export class CallError extends Error {
  /**
   * @param {string} code A gRPC code, or UNREACHABLE if the node gave no answer.
   * @param {string} reason
   * @param {string} message
   * @param {Record<string, string>} [facts]
   */
  constructor(code, reason, message, facts = {}) {
    super(message);
    this.code = code;
    this.reason = reason;
    this.facts = facts;
  }
}

/** @param {unknown} error */
export function isRetryable(error) {
  return error instanceof CallError && ["UNAVAILABLE", "UNREACHABLE"].includes(error.code);
}

/** Has the event "refused", when the node wants a login or no longer takes the stored one. */
export const logins = new EventTarget();

export function hasLogin() {
  return sessionStorage.getItem(LOGIN) !== null;
}

export function logOut() {
  sessionStorage.removeItem(LOGIN);
}

/**
 * Tries a login once, and keeps it if the node takes it.
 * @param {{user: string, password: string} | {token: string}} secret
 */
export async function logIn(secret) {
  const login = "token" in secret ? `Bearer ${secret.token}` : basic(secret);
  await send("sillage.v1.ClusterService/GetStatus", {}, login, {});
  sessionStorage.setItem(LOGIN, login);
}

/** @param {{user: string, password: string}} secret */
function basic({ user, password }) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  return `Basic ${btoa(String.fromCharCode(...bytes))}`;
}

/** @typedef {{signal?: AbortSignal, patienceMs?: number}} CallOptions */

/**
 * @template Answer
 * @param {string} method Such as "ChangeService/ReadChanges".
 * @param {object} request
 * @param {CallOptions} [options]
 * @returns {Promise<Answer>}
 */
export async function call(method, request, options = {}) {
  return JSON.parse(await sendWithLogin(`sillage.v1.${method}`, request, options));
}

/**
 * The text of one chart's SVG.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
export function fetchChart(query, signal) {
  return sendWithLogin(`console/chart.svg?${new URLSearchParams(query)}`, null, { signal });
}

/**
 * @param {string} path
 * @param {object | null} request
 * @param {CallOptions} options
 */
async function sendWithLogin(path, request, options) {
  const login = sessionStorage.getItem(LOGIN);
  try {
    return await send(path, request, login, options);
  } catch (error) {
    const refused = error instanceof CallError && error.code === "UNAUTHENTICATED";
    // The late refusal of an earlier login says nothing of the present one.
    if (refused && login === sessionStorage.getItem(LOGIN)) {
      logOut();
      logins.dispatchEvent(new Event("refused"));
    }
    throw error;
  }
}

/**
 * @param {string} path
 * @param {object | null} request With none, it is a GET.
 * @param {string | null} login
 * @param {CallOptions} options
 */
async function send(path, request, login, { signal, patienceMs = PATIENCE_MS }) {
  const headers = new Headers(request ? { "Content-Type": "application/json" } : {});
  if (login) headers.set("Authorization", login);
  const deadline = AbortSignal.timeout(patienceMs);
  let response;
  let text;
  try {
    response = await fetch(new URL(path, ROOT), {
      method: request ? "POST" : "GET",
      headers,
      body: request && JSON.stringify(request),
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    const cause = deadline.aborted ? "did not answer in time" : "cannot be reached";
    throw new CallError("UNREACHABLE", "", `The node ${cause}.`);
  }
  if (!response.ok) throw refusal(response.status, text);
  return text;
}

/**
 * @param {number} status
 * @param {string} text
 */
function refusal(status, text) {
  try {
    const { code, reason, message, facts } = JSON.parse(text);
    if (typeof code === "string") return new CallError(code, reason, message, facts);
  } catch {
    // Not the node's JSON: a proxy can answer too.
  }
  const code = status === 401 ? "UNAUTHENTICATED" : status >= 502 ? "UNREACHABLE" : "UNKNOWN";
  return new CallError(code, "", `The answer was HTTP ${status}.`);
}
