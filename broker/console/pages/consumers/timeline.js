// A consumer's place in the window of retained changes, which runs from the oldest change of its
// instances to now. The mark is at the oldest change that it has not committed.

/** @import { Reader } from "./readers.js" */
import { seconds } from "../../api/time.js";
import { el, svg } from "../../ui/dom.js";
import { localTime, span } from "../../ui/format.js";
import { hasLostPlace } from "./readers.js";

/**
 * @param {Reader} reader
 * @param {string} time Of the overview.
 */
export function timeline({ database, consumer, tone }, time) {
  const names = new Set(consumer.instances);
  const nowMs = Date.parse(time);
  const oldestMs = database.instances.reduce((oldest, { instance, oldestTime }) => {
    const counts = oldestTime && names.has(instance.schema.instance);
    return counts ? Math.min(oldest, Date.parse(oldestTime)) : oldest;
  }, nowMs);
  const kept = (nowMs - oldestMs) / 1000;
  const behind = seconds(consumer.lagTime);
  const waiting = hasLostPlace(consumer) ? 1 : kept > 0 ? Math.min(behind / kept, 1) : 0;
  const mark = `${((1 - waiting) * 100).toFixed(1)}%`;

  let place = "At the latest change";
  if (hasLostPlace(consumer)) place = "Outside the retained changes";
  else if (consumer.lagChanges !== "0") place = `At ${localTime(nowMs - behind * 1000)}`;
  const track = { y: 4, height: 6, rx: 3 };
  return el(
    "div",
    { class: `timeline ${tone}`, title: `${place}, through LSN ${consumer.throughLsn}` },
    svg(
      "svg",
      { height: 14, role: "img", "aria-label": place },
      svg("rect", { ...track, class: "read", width: "100%" }),
      svg("rect", { ...track, class: "unread", x: mark, width: `${(waiting * 100).toFixed(1)}%` }),
      svg("circle", { cx: mark, cy: 7, r: 5.5 }),
    ),
    el("span", {}, kept > 0 ? `${span(kept)} ago` : "No changes kept"),
    el("span", {}, "now"),
  );
}
