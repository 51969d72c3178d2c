// Throughput and lag: the figure now, over a chart of the last half hour. The node draws each chart
// at the size of its place, and the style sheet colours it. A user who gets no samples has only the
// figures, which cover what that user may see.

/** @import { Overview } from "../../api/types.js" */
import { CallError, fetchChart } from "../../api/client.js";
import { seconds } from "../../api/time.js";
import { el, patch } from "../../ui/dom.js";
import { count, rate, span } from "../../ui/format.js";

const HEIGHT = 130;

/** @param {Overview} overview */
const consumers = ({ databases }) => databases.flatMap((database) => database.consumers);
/** @param {number[]} numbers */
const most = (numbers) => numbers.reduce((one, other) => Math.max(one, other), 0);

/** @type {{series: string, title: string, unit: string, figure: (overview: Overview) => string}[]} */
const MEASURES = [
  {
    series: "changes",
    title: "Throughput",
    unit: "changes a second",
    figure: ({ databases }) =>
      rate(databases.flatMap((one) => one.instances).reduce((sum, one) => sum + one.changesPerSecond, 0)),
  },
  {
    series: "lag_changes",
    title: "Largest backlog",
    unit: "changes waiting",
    figure: (overview) => count(most(consumers(overview).map((one) => Number(one.lagChanges)))),
  },
  {
    series: "lag_time",
    title: "Longest lag",
    unit: "behind",
    figure: (overview) => span(most(consumers(overview).map((one) => seconds(one.lagTime)))),
  },
];

/** @param {AbortSignal} signal */
export function charts(signal) {
  const cards = MEASURES.map((measure) => chartCard(measure, signal));
  return {
    element: el(
      "section",
      { class: "measures", "aria-label": "Throughput and lag" },
      cards.map(({ element }) => element),
    ),
    /** @param {Overview} overview */
    update(overview) {
      for (const card of cards) card.update(overview);
    },
  };
}

/**
 * @param {(typeof MEASURES)[number]} measure
 * @param {AbortSignal} signal
 */
function chartCard({ series, title, unit, figure }, signal) {
  const value = el("b");
  const plot = el("div", { class: "chart", role: "img", "aria-label": `${title}, over the last half hour` });
  const element = el(
    "div",
    { class: "card measure" },
    el("h2", {}, title),
    el("p", {}, value, ` ${unit}`),
    plot,
  );
  let drawn = "";
  let drawing = false;

  /** @param {string} latest The time of the last sample. */
  async function draw(latest) {
    const width = String(plot.clientWidth);
    if (drawing || drawn === `${latest} ${width}`) return;
    drawing = true;
    try {
      const offset = String(-new Date().getTimezoneOffset());
      const text = await fetchChart({ series, width, height: String(HEIGHT), offset }, signal);
      plot.replaceChildren(new DOMParser().parseFromString(text, "image/svg+xml").documentElement);
      drawn = `${latest} ${width}`;
    } catch (error) {
      // The banner tells of a node that is gone, and the last chart is as old as the rest.
      if (error instanceof CallError && error.code !== "UNREACHABLE") patch(plot, error.message);
    } finally {
      drawing = false;
    }
  }

  return {
    element,
    /** @param {Overview} overview */
    update(overview) {
      patch(value, figure(overview));
      const latest = overview.samples.at(-1);
      plot.hidden = !latest;
      if (latest) draw(latest.time);
    },
  };
}
