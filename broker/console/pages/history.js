// The Row history page: every retained change of one key. The node does the searching, and reads each
// part of the key as its column's type.

/** @import { DatabaseOverview } from "../api/types.js" */
/** @import { Context, View } from "../main.js" */
import { freshness } from "../api/changes.js";
import { el } from "../ui/dom.js";
import { localTime } from "../ui/format.js";
import { empty, field, form, heading, noInstances } from "../ui/parts.js";
import { go, link, reopen } from "../ui/route.js";
import { findNamed, instancePicker, schemasOf } from "./changes/picker.js";
import { showRange } from "./changes/range.js";

/** @param {DatabaseOverview | undefined} database */
function keyed(database) {
  return schemasOf(database).flatMap(({ instance, key }) => (key.length > 0 ? [[instance]] : []));
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function historyPage({ params, overview, signal }) {
  const title = heading("Row history", "Who changed one row, when, and from what to what.");
  const hasKeys = (/** @type {DatabaseOverview} */ one) => keyed(one).length > 0;
  const fallback = params.has("instance") ? undefined : overview.databases.find(hasKeys);
  const database = params.get("database") ?? fallback?.name ?? "main";
  const within = findNamed(overview.databases, ({ name }) => name, database);
  const instance = params.get("instance") ?? keyed(within)[0]?.[0];
  if (instance === undefined) {
    const keyless = empty(
      "No instance has a key",
      "A row is found by its key. Capture a table that has one.",
    );
    return {
      content: [title, schemasOf(within).length > 0 ? keyless : noInstances()],
      update: ({ databases }) => !params.has("database") && databases.some(hasKeys) && reopen(),
    };
  }

  const known = findNamed(within?.instances ?? [], (one) => one.instance.schema.instance, instance);
  const key = params.getAll("key");
  const columns = known?.instance.schema.key ?? key.map(() => "Key");
  const inputs = columns.map((_, index) =>
    el("input", { id: `key-${index}`, value: key[index], autocomplete: "off" }),
  );
  const picker = instancePicker({ database, instances: [instance] }, keyed, () => {
    const chosen = picker.read();
    go(link("history", { database: chosen.database, instance: chosen.instances }));
  });
  const controls = form(
    "card query",
    () => go(link("history", { database, instance, key: inputs.map(({ value }) => value) })),
    field("Instance", picker.element),
    columns.map((name, index) => field(name, inputs[index])),
    el("button", { id: "show", type: "submit", class: "primary" }, "Show history"),
  );

  const since = known?.oldestTime ? `Changes are kept from ${localTime(known.oldestTime)} on.` : "";
  const filters = [{ key: key.map((textValue) => ({ textValue })) }];
  const found =
    key.length === 0
      ? empty("Name a row", "Type its key above, or follow a key on the Changes page.")
      : showRange({
          request: {
            database,
            instances: [instance],
            from: { oldest: {} },
            freshness: freshness(overview),
            filters,
          },
          at: params.get("at") ?? "",
          linkTo: (at) => link("history", { database, instance, key, at }),
          nothing: empty(
            "No change of this row is kept",
            `Check the key. The row may also be older than its instance's changes. ${since}`,
          ),
          remark: () => since,
          signal,
        });
  return { content: [title, controls, found], update: ({ databases }) => picker.update(databases) };
}
