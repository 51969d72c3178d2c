// The banner that says when a page cannot be trusted to be current: the node does not answer, or it
// knows of no leader. The console calls only the node that served it, so it links to the others.

/** @import { Monitor } from "../api/monitor.js" */
/** @import { Overview } from "../api/types.js" */
import { byId, el, patch } from "../ui/dom.js";
import { localTime, sentence } from "../ui/format.js";
import { notice } from "../ui/parts.js";

/** @param {Monitor} monitor */
export function showConnection({ overview, failure }) {
  byId("page").classList.toggle("stale", Boolean(failure));
  const say = (/** @type {string} */ title, /** @type {string} */ detail) =>
    notice("error", el("span", {}, el("b", {}, title), " ", detail), overview && others(overview));
  let banner;
  if (failure) {
    const cause = sentence(failure instanceof Error ? failure.message : String(failure));
    const age = overview ? `This is how things stood at ${localTime(overview.time)}. ` : "";
    banner = say(cause, `${age}The console keeps trying.`);
  } else if (overview && !overview.cluster.leader) {
    const { node } = overview.cluster;
    banner = say(`${node} knows of no leader.`, "It takes no writes, and shows only what it has.");
  }
  patch(byId("connection"), banner);
}

/** @param {Overview} overview */
function others({ cluster }) {
  return cluster.nodes.flatMap(({ name, report }) => {
    // A node that listens on every address has not said at which one to find it.
    if (name === cluster.node || !report || /^(0\.0\.0\.0|\[::\]):/.test(report.address)) return [];
    const href = `${location.protocol}//${report.address}/${location.hash}`;
    return el("a", { href }, `Open on ${name}`);
  });
}
