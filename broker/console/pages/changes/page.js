// The Changes page: all or net changes of a range, or the live stream. The form only writes the
// address, and the address alone says what is read.

/** @import { DatabaseOverview, InstanceOverview, Start } from "../../api/types.js" */
/** @import { Context, View } from "../../main.js" */
import { freshness } from "../../api/changes.js";
import { el } from "../../ui/dom.js";
import { counted } from "../../ui/format.js";
import { empty, failure, field, form, heading, noInstances, notice, segments } from "../../ui/parts.js";
import { placeField, stepLsn, toBound } from "../../ui/places.js";
import { go, link, reopen } from "../../ui/route.js";
import { Live } from "./live.js";
import { findNamed, instancePicker, schemasOf } from "./picker.js";
import { showRange } from "./range.js";

const MODES = { all: "All", net: "Net", live: "Live" };
const NET_REMARK = "Each is a row's whole change over the range, under the last transaction that touched it.";
const OLDER_REMARK = "Some instances keep older changes than others. Choose one to see those.";

/** @typedef {{database: string, instance: string[], mode: string, from: string, to: string}} Query */

/**
 * @param {Context} context
 * @returns {View}
 */
export function changesPage(context) {
  const { params, overview } = context;
  const title = heading("Changes", "What was written, by whom, transaction by transaction.");
  const hasInstances = (/** @type {DatabaseOverview} */ one) => one.instances.length > 0;
  const database =
    params.get("database") ?? (params.has("instance") ? "main" : overview.databases.find(hasInstances)?.name);
  if (database === undefined) {
    return {
      content: [title, noInstances()],
      update: ({ databases }) => databases.some(hasInstances) && reopen(),
    };
  }
  /** @type {Query} */
  const query = {
    database,
    instance: params.getAll("instance"),
    mode: ["net", "live"].find((mode) => mode === params.get("mode")) ?? "",
    from: params.get("from") ?? "",
    to: params.get("to") ?? "",
  };
  const controls = queryForm(query);
  /** @type {View} */
  let found;
  try {
    found = results(query, context);
  } catch (error) {
    // The address can hold a place that is none.
    found = { content: [failure(error)] };
  }
  return {
    content: [title, controls.element, ...found.content],
    update(overview) {
      controls.picker.update(overview.databases);
      found.update?.(overview);
    },
  };
}

/** @param {Query} query */
function queryForm(query) {
  let { mode } = query;
  const from = placeField("from", "start", query.from);
  const to = placeField("to", "end", query.to);
  from.input.placeholder = mode === "live" ? "Now" : "The oldest change";
  to.input.placeholder = mode === "live" ? "No end" : "The latest change";
  to.input.disabled = mode === "live";
  const offer = (/** @type {DatabaseOverview} */ database) => {
    const each = schemasOf(database).map(({ instance }) => [instance]);
    return each.length > 0 ? [[], ...each] : [];
  };
  const first = { database: query.database, instances: query.instance };
  const picker = instancePicker(first, offer, () => element.requestSubmit());
  const modes = segments("Mode", MODES, mode || "all", (chosen) => {
    mode = chosen === "all" ? "" : chosen;
    // To go live means from now, and not to replay the range that was being looked at.
    if (mode === "live") go(link("changes", { ...chosenInstances(), mode }));
    else element.requestSubmit();
  });
  const chosenInstances = () => {
    const { database, instances } = picker.read();
    return { database, instance: instances };
  };
  const element = form(
    "card query",
    () => go(link("changes", { ...chosenInstances(), mode, from: from.read(), to: to.read() })),
    field("Instance", picker.element),
    field("From", ...from.elements),
    field("To", ...to.elements),
    modes,
    el("button", { id: "show", type: "submit", class: "primary" }, "Show"),
  );
  return { element, picker };
}

/**
 * @param {Query} query
 * @param {Context} context
 * @returns {View}
 */
function results(query, { params, overview, signal }) {
  const live = query.mode === "live";
  const net = query.mode === "net";
  const from = toBound(query.from, "start") ?? (live ? { now: {} } : { oldest: {} });
  const to = live ? undefined : toBound(query.to, "end");
  const known = findNamed(overview.databases, ({ name }) => name, query.database)?.instances ?? [];
  const { instances, leftOut } = instancesToRead(query, from, known);
  if (instances.length === 0) return { content: [noInstances()] };
  const request = { database: query.database, instances, from, to, freshness: freshness(overview) };
  const names = leftOut.length > 5 ? counted(leftOut.length, "instance") : leftOut.join(", ");
  const caveat = names
    ? [notice("warning", `Left out, as nothing is kept from that far back: ${names}.`)]
    : [];
  if (live) {
    const stream = new Live(request, signal);
    return { content: [...caveat, stream.element], update: (latest) => stream.update(latest) };
  }
  // Several instances start where none has had a change removed.
  const isOlderKept = (/** @type {string} */ first) =>
    instances.length > 1 &&
    !params.has("at") &&
    known.some(
      ({ instance, oldestTime = first }) =>
        instances.includes(instance.schema.instance) && Date.parse(oldestTime) < Date.parse(first),
    );
  const range = showRange({
    request: net ? { ...request, mode: "READ_MODE_NET_WITH_MASK" } : request,
    at: params.get("at") ?? "",
    linkTo: (at) => link("changes", { ...query, at }),
    linkAfter: (lsn) => link("changes", { ...query, from: stepLsn(lsn, 1) }),
    nothing: empty("No changes in this range", "Widen the range, or choose Live to see the next ones."),
    remark: (first) => (net ? NET_REMARK : "oldest" in from && isOlderKept(first) ? OLDER_REMARK : ""),
    signal,
  });
  return { content: [...caveat, range] };
}

/**
 * A node refuses an LSN that is too early for any one instance, which would let a young instance hide
 * the past of all the others. So those are left out, unless none would remain.
 * @param {Query} query
 * @param {Start} from
 * @param {InstanceOverview[]} known
 */
function instancesToRead(query, from, known) {
  const minLsns = new Map(known.map(({ instance }) => [instance.schema.instance, instance.minLsn]));
  const asked = query.instance.length > 0 ? query.instance : [...minLsns.keys()];
  const tooYoung = (/** @type {string} */ name) => "lsn" in from && (minLsns.get(name) ?? "") > from.lsn;
  if (asked.every(tooYoung)) return { instances: asked, leftOut: [] };
  return { instances: asked.filter((name) => !tooYoung(name)), leftOut: asked.filter(tooYoung) };
}
