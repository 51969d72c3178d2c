// The Overview page, in the order of an engineer's questions: what is failing, how it has been going,
// where changes flow, and which nodes carry them. All of it is one answer of GetOverview.

/** @import { Context, View } from "../../main.js" */
import { el, patch } from "../../ui/dom.js";
import { heading } from "../../ui/parts.js";
import { charts } from "./charts.js";
import { flows } from "./flow.js";
import { showNodes } from "./nodes.js";
import { problems } from "./problems.js";

/**
 * @param {Context} context
 * @returns {View}
 */
export function overviewPage({ params, signal }) {
  const parts = [problems(), charts(signal), flows(params.get("search") ?? "")];
  const nodes = el("section", { class: "stack", "aria-label": "Nodes" });
  const title = heading("Overview", "What is flowing, what is behind, and why.");
  return {
    content: [title, ...parts.map(({ element }) => element), nodes],
    update(overview) {
      for (const part of parts) part.update(overview);
      patch(nodes, showNodes(overview));
    },
  };
}
