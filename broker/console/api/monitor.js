// Keeps the node's overview fresh, for the frame and for every page. One call runs at a time, and
// none while the tab is hidden. After a failure the last overview stays, with the failure beside it.

/** @import { Overview } from "./types.js" */
import { call } from "./client.js";
import { setClock, sleep } from "./time.js";

const PERIOD_MS = 2000;
const MAX_PERIOD_MS = 5000;

export class Monitor {
  /** @type {Overview | undefined} */
  overview;
  /** @type {unknown} Why the last call failed, if it did. */
  failure;
  #wake = new AbortController();

  /**
   * Runs until the signal.
   * @param {AbortSignal} signal
   * @param {() => void} report Called after each answer or failure.
   */
  async watch(signal, report) {
    signal.addEventListener("abort", () => this.refresh());
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    while (!signal.aborted) {
      this.#wake = new AbortController();
      const began = performance.now();
      if (!document.hidden || !this.overview) {
        await this.#ask(signal);
        if (!signal.aborted) report();
      }
      // A node that is slow to answer is asked less often.
      const restMs = this.failure ? 0 : 2 * (performance.now() - began);
      await sleep(Math.min(Math.max(PERIOD_MS, restMs), MAX_PERIOD_MS), this.#wake.signal);
    }
  }

  /** Has the next call made at once. */
  refresh() {
    this.#wake.abort();
  }

  /** @param {AbortSignal} signal */
  async #ask(signal) {
    try {
      /** @type {Overview} */
      const overview = await call("MonitorService/GetOverview", {}, { signal });
      setClock(overview.time);
      this.overview = overview;
      this.failure = undefined;
    } catch (error) {
      this.failure = error;
    }
  }
}
