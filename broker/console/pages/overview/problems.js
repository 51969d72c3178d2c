// What is failing or at risk, in the node's words and in its order: the worst first.

/** @import { Overview, Problem } from "../../api/types.js" */
import { el, patch } from "../../ui/dom.js";
import { count, word } from "../../ui/format.js";
import { badge, notice, prose } from "../../ui/parts.js";
import { link } from "../../ui/route.js";
import { toneOf } from "../consumers/readers.js";

const FIRST = 4;
const STEP = 50;

export function problems() {
  const element = el("section", { "aria-label": "Problems" });
  let limit = FIRST;

  /** @param {Overview} overview */
  function update(overview) {
    const all = overview.problems;
    if (all.length === 0) {
      const detail = "Nothing that you can see is failing or at risk.";
      return patch(element, notice("good", el("span", {}, el("b", {}, "All is well."), " ", detail)));
    }
    const onclick = () => {
      limit += STEP;
      update(overview);
    };
    const left = all.length - limit;
    const label = left > STEP ? `Show ${STEP} more of ${count(left)}` : `Show ${left} more`;
    const more = left > 0 && el("li", {}, el("button", { type: "button", class: "link", onclick }, label));
    patch(element, el("ul", { class: "card problems" }, all.slice(0, limit).map(showProblem), more));
  }

  return { element, update };
}

/** @param {Problem} problem */
function showProblem(problem) {
  const { subject, database, name, cause, remedy } = problem;
  const tone = toneOf(problem);
  const title = `${word(subject)} ${name}`.trim();
  const isReader = subject === "SUBJECT_CONSUMER" || subject === "SUBJECT_SYNC";
  return el(
    "li",
    { class: `problem ${tone}` },
    badge(tone, tone === "error" ? "Failing" : "At risk"),
    el(
      "div",
      {},
      el("h2", {}, isReader ? el("a", { href: link("consumers", { search: name }) }, title) : title),
      database && el("small", {}, `in ${database}`),
    ),
    el("div", {}, el("p", {}, prose(cause)), el("p", { class: "muted" }, prose(remedy))),
  );
}
