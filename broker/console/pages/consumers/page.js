// The Consumers page: where each one is, and how long it can stay there. Those in trouble come first,
// and the rest by name, so that a row does not move from under the pointer as lags change.

/** @import { Context, View } from "../../main.js" */
/** @import { Reader } from "./readers.js" */
import { seconds } from "../../api/time.js";
import { el, patch } from "../../ui/dom.js";
import { count, counted, span } from "../../ui/format.js";
import { badge, empty, heading, matches, prose, searchBox } from "../../ui/parts.js";
import { link, note } from "../../ui/route.js";
import { actions } from "./actions.js";
import { backlog, hasLostPlace, isGroup, readersOf, urgency } from "./readers.js";
import { timeline } from "./timeline.js";

const PER_PAGE = 50;

/**
 * @param {Context} context
 * @returns {View}
 */
export function consumersPage(context) {
  const { params } = context;
  let { overview } = context;
  let search = params.get("search") ?? "";
  let page = Math.max(Number.parseInt(params.get("page") ?? "", 10) || 1, 1);
  const list = el("section", { class: "stack", "aria-label": "Consumers" });

  function draw() {
    const all = overview.databases.flatMap((database) => readersOf(database, overview.problems));
    if (all.length === 0) {
      const advice =
        "A named consumer has its position kept by the cluster. You see your own, and those of databases that you control.";
      return patch(list, empty("No consumers to show", advice, "sillage consumer create NAME INSTANCE"));
    }
    const found = all
      .filter(({ database, consumer }) =>
        matches(search, consumer.name, database.name, ...consumer.instances, ...consumer.topics),
      )
      .sort((one, other) => urgency(other) - urgency(one));
    if (found.length === 0) {
      return patch(list, empty("No consumer matches", "Search by its name, its database or an instance."));
    }
    const pages = Math.ceil(found.length / PER_PAGE);
    const current = Math.min(page, pages);
    const skipped = (current - 1) * PER_PAGE;
    const shown = found.slice(skipped, skipped + PER_PAGE);
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      to >= 1 &&
      to <= pages &&
      el(
        "a",
        { class: "button", "data-key": label, href: link("consumers", { search, page: String(to) }) },
        label,
      );
    const part = pages > 1 ? `${count(skipped + 1)} to ${count(skipped + shown.length)} of ` : "";
    patch(
      list,
      el(
        "ul",
        { class: "card consumers" },
        shown.map((reader) => row(reader, overview.time, context)),
      ),
      el(
        "div",
        { class: "bar" },
        el("p", { class: "muted" }, part + counted(found.length, "consumer")),
        el("div", { class: "buttons" }, turn("Previous page", current - 1), turn("Next page", current + 1)),
      ),
    );
  }

  const box = searchBox("Find a consumer", search, (text) => {
    search = text;
    page = 1;
    note(link("consumers", { search }));
    draw();
  });
  return {
    content: [heading("Consumers", "Where each one is among the retained changes.", box), list],
    update(latest) {
      overview = latest;
      draw();
    },
  };
}

/**
 * @param {Reader} reader
 * @param {string} time
 * @param {Context} context
 */
function row(reader, time, context) {
  const { database, consumer, name, isSync, problem, tone, state } = reader;
  const { instances, topics, shards, holders, lagChanges, expiresIn } = consumer;
  const names = isGroup(consumer) ? topics : instances;
  const reads =
    names.length > 3 ? counted(names.length, isGroup(consumer) ? "topic" : "instance") : names.join(", ");
  let owner = isSync ? "Sync" : `Owned by ${consumer.owner}`;
  if (isGroup(consumer)) owner += ` · Kafka group of ${counted(holders, "member")}`;
  if (shards > 0) owner += ` · ${counted(shards, "shard")}, ${counted(holders, "holder")}`;
  const waiting = link("changes", {
    database: database.name,
    instance: instances,
    at: consumer.position,
  });
  const lag =
    lagChanges === "0"
      ? ["Nothing"]
      : [
          isGroup(consumer) ? backlog(consumer) : el("a", { href: waiting }, backlog(consumer)),
          el("small", {}, `for ${span(seconds(consumer.lagTime))}`),
        ];
  let expiry = ["Not while caught up"];
  if (hasLostPlace(consumer)) expiry = ["Its place is lost"];
  else if (expiresIn) expiry = [`In ${span(seconds(expiresIn))}`];
  const trouble = problem
    ? [...prose(problem.cause), " ", ...prose(problem.remedy)]
    : prose(consumer.problem);
  return el(
    "li",
    { class: "consumer", "data-key": JSON.stringify([database.name, consumer.name]) },
    el(
      "div",
      { class: "name" },
      el("div", {}, el("h2", {}, name), badge(tone, state)),
      el("small", {}, `${owner} · ${database.name} · ${reads}`),
    ),
    timeline(reader, time),
    el("dl", { class: "waiting" }, el("dt", {}, "Waiting"), el("dd", {}, lag)),
    el(
      "dl",
      { class: "expiry" },
      el("dt", {}, "Expires"),
      el("dd", {}, expiry, expiresIn && el("small", {}, "if it stands still")),
    ),
    el("div", { class: "buttons" }, actions(reader, context)),
    (problem || consumer.problem) && el("p", { class: `notice ${tone}` }, el("span", {}, trouble)),
  );
}
