// Seek, pause and resume, each behind a confirmation that says what will follow. A sync's consumer is
// paused through its job, and never sought: its real position is in its target.

/** @import { Context } from "../../main.js" */
/** @import { Reader } from "./readers.js" */
import { CallError, call, isRetryable } from "../../api/client.js";
import { now } from "../../api/time.js";
import { confirm } from "../../ui/confirm.js";
import { el } from "../../ui/dom.js";
import { field, notice, segments } from "../../ui/parts.js";
import { placeField, toBound } from "../../ui/places.js";
import { backlog, isGroup } from "./readers.js";

/**
 * @param {Reader} reader
 * @param {Context} context
 */
export function actions(reader, context) {
  const { consumer, isSync, job, name } = reader;
  const button = (/** @type {string} */ verb, /** @type {() => void} */ onclick) =>
    el("button", { type: "button", "aria-label": `${verb} ${name}`, onclick }, verb);
  const halted = isSync ? /PAUSED|STOPPED/.test(job?.status?.state ?? "") : consumer.paused;
  return [
    !isSync && button("Seek", () => seek(reader, context)),
    (isSync ? job?.status : !isGroup(consumer)) &&
      button(halted ? "Resume" : "Pause", () => setPaused(reader, !halted, context)),
  ];
}

/**
 * @param {Reader} reader
 * @param {boolean} paused
 * @param {Context} context
 */
function setPaused({ database, name, isSync }, paused, { signal, refresh }) {
  const verb = paused ? "Pause" : "Resume";
  const halt = isSync ? "Its target stays as it is." : "Its pulls give no changes.";
  const effect = paused
    ? `${halt} Changes wait for it as long as retention holds them, and then it expires.`
    : "It goes on from its position, with the changes that have waited.";
  const subject = { database: database.name, name };
  const act = () =>
    isSync
      ? call("JobService/ControlJob", { ...subject, action: `JOB_ACTION_${verb.toUpperCase()}` })
      : call("ConsumerService/PauseConsumer", { ...subject, paused });
  const title = `${verb} ${isSync ? "the sync " : ""}${name}?`;
  confirm({ title, body: [el("p", {}, effect)], verb, act: () => act().then(refresh), signal });
}

/**
 * @param {Reader} reader
 * @param {Context} context
 */
function seek({ database, consumer }, { signal, refresh }) {
  const waiting = consumer.lagChanges === "0" ? "" : `: ${backlog(consumer)} as of now`;
  /** @type {Record<string, string>} */
  const effects = {
    place: "Going back repeats changes. Going forward skips them, and it never gets those.",
    oldest: "It gets every retained change, also those that it has had.",
    now: `It skips all that waits for it${waiting}.`,
  };
  let target = "place";
  const place = placeField("place", "start", "");
  Object.assign(place.input, { required: true, autofocus: true, placeholder: "15 minutes ago" });
  const placeRow = field("Time or LSN", ...place.elements);
  const effect = notice("warning", effects[target]);
  const targets = segments(
    "Move it to",
    { place: "A place", oldest: "Oldest", now: "Now" },
    target,
    (chosen) => {
      target = chosen;
      placeRow.hidden = place.input.disabled = chosen !== "place";
      effect.textContent = effects[chosen] ?? "";
    },
  );

  /** @type {{target: string, request: object} | undefined} A seek that may have taken effect. */
  let unsure;
  const act = async () => {
    const asked = `${target} ${place.input.value}`;
    const to = target === "place" ? toBound(place.read(), "start") : { [target]: {} };
    const fresh = { database: database.name, name: consumer.name, to, requestId: requestId() };
    const request = unsure?.target === asked ? unsure.request : fresh;
    try {
      await call("ConsumerService/SeekConsumer", request);
    } catch (error) {
      unsure = isRetryable(error) ? { target: asked, request } : undefined;
      if (!unsure || !(error instanceof CallError)) throw error;
      throw new Error(`The seek may have taken effect, and is safe to confirm again. ${error.message}`);
    }
    refresh();
  };
  const caveat = isGroup(consumer)
    ? "Stop its members first."
    : "The process that holds it must acquire it again.";
  const fenced = el("p", { class: "muted" }, caveat);
  confirm({
    title: `Seek ${consumer.name}?`,
    body: [targets, placeRow, effect, fenced],
    verb: "Seek",
    act,
    signal,
  });
}

function requestId() {
  // `randomUUID` is missing on a page that is served with no TLS beyond loopback.
  const token = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return { token, firstSent: new Date(now()).toISOString() };
}
