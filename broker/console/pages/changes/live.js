// The stream as it comes, newest first. Holding it stops the reading and keeps the position, so that
// it goes on with no gap.

/** @import { Screen } from "../../api/changes.js" */
/** @import { Overview, ReadChangesRequest } from "../../api/types.js" */
/** @import { Tone } from "../../ui/parts.js" */
import { follow, SCREENFUL } from "../../api/changes.js";
import { el, patch } from "../../ui/dom.js";
import { counted } from "../../ui/format.js";
import { badge, empty, failure } from "../../ui/parts.js";
import { reopen } from "../../ui/route.js";
import { warnings } from "./range.js";
import { Transactions } from "./transactions.js";

export class Live {
  #state = el("span", { role: "status" });
  #tally = el("span", { class: "muted" });
  #hold = el("button", { type: "button", onclick: () => this.#toggle() }, "Hold");
  #notices = el("div", { class: "stack" });
  #waiting = empty("Waiting for changes", "Each transaction appears here as it commits.");
  #reading = new AbortController();
  #seen = 0;
  #clipped = false;
  #hasLeader = true;
  /** @type {[Tone, string]} */
  #progress = ["neutral", "Connecting"];
  #list;
  #request;

  /**
   * @param {ReadChangesRequest} request
   * @param {AbortSignal} signal
   */
  constructor(request, signal) {
    this.#request = request;
    this.#list = new Transactions(request.database, "newest first");
    const bar = el("div", { class: "bar" }, el("p", {}, this.#state, " ", this.#tally), this.#hold);
    const content = [bar, this.#notices, this.#waiting, this.#list.element];
    this.element = el("section", { class: "stack", "aria-label": "Results" }, content);
    signal.addEventListener("abort", () => this.#reading.abort());
    this.#read();
  }

  /** @param {Overview} overview */
  update(overview) {
    this.#hasLeader = Boolean(overview.cluster.leader);
    this.#show(...this.#progress);
  }

  #read() {
    this.#reading = new AbortController();
    const { signal } = this.#reading;
    this.#show("neutral", "Connecting");
    const take = this.#take.bind(this);
    const stall = () => this.#show("warning", "Reconnecting");
    follow(this.#request, { take, stall }, signal).catch((error) => {
      if (signal.aborted) return;
      this.#show("error", "Stopped");
      this.#hold.remove();
      this.#waiting.remove();
      patch(this.#notices, failure(error, reopen));
    });
  }

  #toggle() {
    const held = this.#reading.signal.aborted;
    this.#hold.textContent = held ? "Hold" : "Go on";
    if (held) return this.#read();
    this.#reading.abort();
    this.#show("neutral", "Held");
  }

  /** @param {Screen} screen */
  #take(screen) {
    const { entries, last } = screen;
    this.#request = { ...this.#request, from: { position: last.position }, freshness: "FRESHNESS_LOCAL" };
    this.#clipped ||= screen.clipped;
    patch(this.#notices, warnings({ ...screen, clipped: this.#clipped }));
    this.#show("good", last.more ? "Catching up" : "Live");
    if (entries.length === 0) return;
    this.#waiting.remove();
    this.#list.add(entries);
    this.#seen += entries.length;
    const shown = this.#seen > SCREENFUL ? `. The last ${SCREENFUL} are shown` : "";
    this.#tally.textContent = `${counted(this.#seen, "change")} so far${shown}, newest first.`;
  }

  /**
   * @param {Tone} tone
   * @param {string} text
   */
  #show(tone, text) {
    this.#progress = [tone, text];
    const cutOff = tone === "good" && !this.#hasLeader;
    patch(this.#state, cutOff ? badge("warning", "Waiting for a leader") : badge(tone, text));
  }
}
