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

/**
 * Has the event "refused", when the node wants a login or no longer takes the stored one, and the
 * event "leaving", just before the user logs out.
 */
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
  await send("sillage.v1.ClusterService/GetStatus", {}, login, {}, asText);
  sessionStorage.setItem(LOGIN, login);
}

/** @param {{user: string, password: string}} secret */
function basic({ user, password }) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  return `Basic ${btoa(String.fromCharCode(...bytes))}`;
}

/**
 * @typedef {object} CallOptions
 * @property {AbortSignal} [signal]
 * @property {number} [patienceMs]
 * @property {boolean} [keepalive] Whether the call goes on when the tab closes.
 */

/** @param {Response} response */
function asText(response) {
  return response.text();
}

/**
 * @template Answer
 * @param {string} method Such as "ChangeService/ReadChanges".
 * @param {object} request
 * @param {CallOptions} [options]
 * @returns {Promise<Answer>}
 */
export async function call(method, request, options = {}) {
  return JSON.parse(await sendWithLogin(`sillage.v1.${method}`, request, options, asText));
}

/**
 * Calls a stream, whose answer has a line of JSON for each message. Only the messages can tell whether
 * it came to its end or broke off.
 * @template Line
 * @param {string} method
 * @param {object} request
 * @param {number} mostBytes After so many, the stream is `cut`.
 * @param {CallOptions} options
 * @returns {Promise<{lines: Line[], cut: boolean}>}
 */
export async function callForLines(method, request, mostBytes, options) {
  const { text, cut } = await sendWithLogin(`sillage.v1.${method}`, request, options, async ({ body }) => {
    const reader = body?.getReader();
    const decoder = new TextDecoder();
    let text = "";
    for (let bytes = 0; bytes <= mostBytes; ) {
      const chunk = await reader?.read().catch(() => options.signal?.throwIfAborted());
      if (!chunk?.value) return { text, cut: false };
      bytes += chunk.value.length;
      text += decoder.decode(chunk.value, { stream: true });
    }
    await reader?.cancel();
    return { text, cut: true };
  });
  // What follows the last line break is no whole message.
  const whole = text.split("\n").slice(0, -1);
  return { lines: whole.map((line) => JSON.parse(line)), cut };
}

/**
 * The text of one chart's SVG.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
export function fetchChart(query, signal) {
  return sendWithLogin(`console/chart.svg?${new URLSearchParams(query)}`, null, { signal }, asText);
}

/**
 * @template Body
 * @param {string} path
 * @param {object | null} request
 * @param {CallOptions} options
 * @param {(response: Response) => Promise<Body>} read
 */
async function sendWithLogin(path, request, options, read) {
  const login = sessionStorage.getItem(LOGIN);
  try {
    return await send(path, request, login, options, read);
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
 * @template Body
 * @param {string} path
 * @param {object | null} request With none, it is a GET.
 * @param {string | null} login
 * @param {CallOptions} options
 * @param {(response: Response) => Promise<Body>} read Reads an answer that is no refusal.
 */
async function send(path, request, login, { signal, patienceMs = PATIENCE_MS, keepalive = false }, read) {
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
      keepalive,
      signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
    });
    if (response.ok) return await read(response);
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    const cause = deadline.aborted ? "did not answer in time" : "cannot be reached";
    throw new CallError("UNREACHABLE", "", `The node ${cause}.`);
  }
  throw refusal(response.status, text);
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
