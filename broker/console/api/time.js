// The node's clock, and waiting. Ages and "5 minutes ago" go by the node's clock, as the browser's
// can be wrong.

let offsetMs = 0;

/** @param {string} time What the node's clock has just said. */
export function setClock(time) {
  offsetMs = Date.parse(time) - Date.now();
}

/** The node's time, in milliseconds since the epoch. */
export function now() {
  return Date.now() + offsetMs;
}

/** @param {string | undefined} duration As JSON has it, such as "1.5s". */
export function seconds(duration) {
  return duration ? Number.parseFloat(duration) : 0;
}

/**
 * Waits, but no longer than until the signal.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
    function wake() {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    }
  });
}
