// Draws each database's graph. Every box has the same height and every lane is centred, so an edge's
// ends follow from row numbers, and nothing is measured. Pointing at a box lights its paths.

/** @import { Overview } from "../../api/types.js" */
/** @import { Box, Lane } from "./graph.js" */
import { el, patch, svg } from "../../ui/dom.js";
import { counted } from "../../ui/format.js";
import { badge, empty, matches, noInstances, searchBox } from "../../ui/parts.js";
import { link, note } from "../../ui/route.js";
import { urgency } from "../consumers/readers.js";
import { graphOf, partToDraw, pathsThrough } from "./graph.js";

const LANES = ["Sources", "Tables", "Capture instances", "Consumers and syncs"];
const MOST_DATABASES = 6;

/** @typedef {{name: string, lanes: Lane[]}} Flow */

/** @param {string} search */
export function flows(search) {
  const list = el("div", { class: "stack" });
  /** @type {{name: string, graph: Box[][]}[]} */
  let graphs = [];
  /** @type {Flow[]} */
  let found = [];
  /** @type {{flow: string, box: string} | undefined} */
  let pointed;

  function choose() {
    found = graphs
      .map(({ name, graph }) => ({ name, lanes: partToDraw(graph, matches(search, name) ? "" : search) }))
      .filter(({ lanes }) => lanes.some(({ boxes }) => boxes.length > 0));
    draw();
  }

  function draw() {
    if (graphs.length === 0) return patch(list, noInstances());
    if (found.length === 0)
      return patch(list, empty("Nothing matches", "Search by the name of a database or of anything in it."));
    const left = found.length - MOST_DATABASES;
    const drawn = found.slice(0, MOST_DATABASES).map((flow) =>
      showFlow(flow, pointed?.flow === flow.name ? pointed.box : undefined, (box) => {
        pointed = box === undefined ? undefined : { flow: flow.name, box };
        // A box that a refresh removes loses the focus in the middle of that refresh.
        queueMicrotask(draw);
      }),
    );
    patch(
      list,
      drawn,
      left > 0 && el("p", { class: "muted" }, `Search to see ${counted(left, "more database")}.`),
    );
  }

  const box = searchBox("Find in the flow", search, (text) => {
    search = text;
    note(link("", { search }));
    choose();
  });
  const bar = el("div", { class: "bar" }, el("h2", {}, "Flow"), box);
  return {
    element: el("section", { class: "stack", "aria-label": "Flow" }, bar, list),
    /** @param {Overview} overview */
    update({ databases, problems }) {
      const worst = (/** @type {Box[][]} */ graph) =>
        graph.flat().reduce((most, one) => Math.max(most, urgency(one)), 0);
      graphs = databases
        .map((database) => ({ name: database.name, graph: graphOf(database, problems) }))
        .filter(({ graph }) => graph.some((lane) => lane.length > 0))
        .sort((one, other) => worst(other.graph) - worst(one.graph));
      choose();
    },
  };
}

/**
 * @param {Flow} flow
 * @param {string | undefined} pointed The id of a box.
 * @param {(id: string | undefined) => void} point
 */
function showFlow({ name, lanes }, pointed, point) {
  const paths = pathsThrough(
    lanes.map(({ boxes }) => boxes),
    ({ id }) => id === pointed,
  );
  const lit = (/** @type {Box} */ box) => paths.size === 0 || paths.has(box.id);
  const rows = Math.max(...lanes.map(height));
  const columns = lanes.flatMap((lane, index) => {
    const before = lanes[index - 1];
    const rest = lane.more || (lane.boxes.length === 0 && "None");
    const items = [
      ...lane.boxes.map((box) => showBox(box, lit(box), point)),
      rest && el("li", { class: "rest" }, rest),
    ];
    return [
      before && edges(before, lane, rows, lit),
      el(
        "div",
        { class: "lane" },
        el("h4", {}, LANES[index]),
        el("ul", { "aria-label": LANES[index] }, items),
      ),
    ];
  });
  const title = el("h3", {}, el("span", { class: "muted" }, "Database "), name);
  return el("div", { class: "card flow", "data-key": name }, title, el("div", { class: "lanes" }, columns));
}

/** @param {Lane} lane */
function height({ boxes, more }) {
  return Math.max(boxes.length + (more ? 1 : 0), 1);
}

/**
 * @param {Box} box
 * @param {boolean} lit
 * @param {(id: string | undefined) => void} point
 */
function showBox({ id, name, detail, tone, state, href }, lit, point) {
  const enter = () => point(id);
  const leave = () => point(undefined);
  const handlers = { onpointerenter: enter, onfocus: enter, onpointerleave: leave, onblur: leave };
  const attributes = {
    ...handlers,
    class: `box ${tone}${lit ? "" : " dim"}`,
    href,
    title: `${name}\n${detail}`,
  };
  const content = [el("b", {}, name), state && badge(tone, state), el("small", {}, detail)];
  return el("li", { "data-key": id }, el(href ? "a" : "div", attributes, content));
}

/**
 * @param {Lane} from
 * @param {Lane} to
 * @param {number} rows
 * @param {(box: Box) => boolean} lit
 */
function edges(from, to, rows, lit) {
  const y = (/** @type {Lane} */ lane, /** @type {number} */ row) => (rows - height(lane)) / 2 + row + 0.5;
  const paths = to.boxes.flatMap((end, endRow) =>
    from.boxes.flatMap((start, startRow) => {
      if (!end.inputs.includes(start.id)) return [];
      const [left, right] = [y(from, startRow), y(to, endRow)];
      const worse = urgency(start) > urgency(end) ? start : end;
      const state =
        urgency(worse) > 0 ? worse.tone : end.flowing && start.flowing !== false ? "flowing" : "idle";
      const className = `${state}${lit(start) && lit(end) ? "" : " dim"}`;
      return svg("path", { class: className, d: `M0 ${left}C.5 ${left} .5 ${right} 1 ${right}` });
    }),
  );
  const frame = { viewBox: `0 0 1 ${rows}`, preserveAspectRatio: "none" };
  return el("div", { class: "edges", "aria-hidden": "true" }, svg("svg", frame, paths));
}
