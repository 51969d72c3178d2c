// The list of capture instances to choose from, by database. Its first choice is the address's, even
// if the user cannot see that instance: the read then says why.

/** @import { DatabaseOverview } from "../../api/types.js" */
import { el, patch } from "../../ui/dom.js";

/** @typedef {{database: string, instances: string[]}} Choice No instance means all of them. */

/**
 * @param {Choice} first
 * @param {(database: DatabaseOverview) => string[][]} offer The choices in one database.
 * @param {() => void} changed
 */
export function instancePicker(first, offer, changed) {
  const element = el("select", { id: "instance", onchange: changed });
  const encode = (/** @type {Choice} */ choice) => JSON.stringify([choice.database, ...choice.instances]);
  const option = (/** @type {Choice} */ choice) => {
    const value = encode(choice);
    const label = choice.instances.join(", ") || `All of ${choice.database}`;
    return el("option", { value, "data-key": value }, label);
  };
  let offered = "";
  return {
    element,

    /** @returns {Choice} */
    read() {
      const [database, ...instances] = JSON.parse(element.value);
      return { database, instances };
    },

    /** @param {DatabaseOverview[]} databases */
    update(databases) {
      const groups = databases
        .map((one) => ({
          name: one.name,
          choices: offer(one).map((instances) => ({ database: one.name, instances })),
        }))
        .filter(({ choices }) => choices.length > 0);
      const values = groups.flatMap(({ choices }) => choices.map(encode));
      if (`[${values}]` === offered) return;
      offered = `[${values}]`;
      patch(
        element,
        !values.includes(encode(first)) && option(first),
        groups.map(({ name, choices }) => el("optgroup", { label: name }, choices.map(option))),
      );
      element.value = encode(first);
    },
  };
}

/** @param {DatabaseOverview | undefined} database */
export function schemasOf(database) {
  return database?.instances.map(({ instance }) => instance.schema) ?? [];
}

/**
 * Finds a name as a node does: without regard to case, an exact match winning.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string} nameOf
 * @param {string} name
 */
export function findNamed(items, nameOf, name) {
  return (
    items.find((item) => nameOf(item) === name) ??
    items.find((item) => nameOf(item).toLowerCase() === name.toLowerCase())
  );
}
