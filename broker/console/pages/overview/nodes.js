// The members of the cluster, as the node that answers sees them.

/** @import { Member, Overview } from "../../api/types.js" */
/** @import { Tone } from "../../ui/parts.js" */
import { el } from "../../ui/dom.js";
import { size, word } from "../../ui/format.js";
import { badge } from "../../ui/parts.js";

/** @type {Record<string, Tone>} */
const TONES = { Leader: "good", Candidate: "warning", Unreachable: "error" };

/** @param {Overview} overview */
export function showNodes({ cluster }) {
  const summary = `${cluster.leader ? `${cluster.leader} leads` : "No leader"} in term ${cluster.term}`;
  return [
    el("div", { class: "bar" }, el("h2", {}, "Nodes"), el("p", { class: "muted" }, summary)),
    el(
      "ul",
      { class: "nodes" },
      cluster.nodes.map((member) => showNode(member, cluster.node)),
    ),
  ];
}

/**
 * @param {Member} member
 * @param {string} own
 */
function showNode({ name, role, seat, report }, own) {
  const fact = (/** @type {string} */ label, /** @type {Node | string} */ value) => [
    el("dt", {}, label),
    el("dd", {}, value),
  ];
  return el(
    "li",
    { class: "card node", "data-key": name },
    el(
      "header",
      {},
      el("h3", {}, name),
      badge(TONES[word(role)] ?? "neutral", word(role)),
      seat !== "SEAT_VOTER" && badge("neutral", word(seat)),
      report?.diskFull && badge("error", "Disk full"),
      name === own && el("small", {}, "this node"),
    ),
    report
      ? el(
          "dl",
          {},
          fact("Address", report.address),
          fact("Applied", el("span", { class: "lsn" }, report.appliedLsn)),
          fact("Captured", el("span", { class: "lsn" }, report.capturedLsn)),
          fact("Log", size(report.logBytes)),
          fact("Release", report.version),
        )
      : el("p", { class: "muted" }, `It does not answer ${own}.`),
  );
}
