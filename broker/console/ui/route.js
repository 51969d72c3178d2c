// Addresses. All that chooses what a page shows is in the fragment, as "#/page?name=value", so any
// view can be shared, and keys in it never reach a server's log.

/** @typedef {Record<string, string | string[] | undefined>} Query An empty string is left out. */

export function currentRoute() {
  const [, path = "", query = ""] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { path, params: new URLSearchParams(query) };
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export function link(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values || []].flat().map((value) => [name, value]),
  );
  return pairs.length > 0 ? `#/${path}?${new URLSearchParams(pairs)}` : `#/${path}`;
}

/**
 * Opens an address, or opens it anew if it is the present one.
 * @param {string} address
 */
export function go(address) {
  if (address === location.hash) reopen();
  else location.hash = address;
}

export function reopen() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Notes in the address what the page already shows.
 * @param {string} address
 */
export function note(address) {
  history.replaceState(null, "", address);
}
