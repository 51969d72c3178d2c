// The small pieces that several pages have.

/** @import { Child } from "./dom.js" */
import { el } from "./dom.js";
import { sentence } from "./format.js";

/** @typedef {"good" | "warning" | "error" | "neutral"} Tone */

/**
 * @param {string} title
 * @param {string} purpose
 * @param {...Child} tools
 */
export function heading(title, purpose, ...tools) {
  const words = el("div", {}, el("h1", {}, title), el("p", { class: "muted" }, purpose));
  return el("header", { class: "heading" }, words, ...tools);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return el("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {Tone} tone
 * @param {...(Child | Child[])} content
 */
export function notice(tone, ...content) {
  return el("p", { class: `notice ${tone}` }, ...content);
}

/**
 * A node's message, with what it quotes in backticks set as code.
 * @param {string} text
 */
export function prose(text) {
  const runs = sentence(text).split(/`([^`]+)`/);
  return runs.map((run, index) => (index % 2 ? el("code", {}, run) : run));
}

/**
 * @param {unknown} error
 * @param {() => void} [retry]
 */
export function failure(error, retry) {
  const text = el("span", {}, prose(error instanceof Error ? error.message : String(error)));
  const button = retry && el("button", { type: "button", onclick: retry }, "Try again");
  return el("p", { class: "notice error", role: "alert" }, text, button);
}

/**
 * Says why there is nothing to show, and what would change that.
 * @param {string} title
 * @param {string} advice
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  return el(
    "div",
    { class: "card empty" },
    el("h3", {}, title),
    el("p", { class: "muted" }, advice),
    command && el("code", {}, command),
  );
}

export function noInstances() {
  return empty(
    "No captured table to show",
    "Enable capture for a table, or ask for SELECT and the gating role of one that has it.",
    "sillage capture enable TABLE",
  );
}

/**
 * @param {string} label
 * @param {...Child} control
 */
export function field(label, ...control) {
  return el("label", { class: "field" }, el("span", {}, label), ...control);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => void} changed
 */
export function searchBox(label, value, changed) {
  const attributes = { id: "search", type: "search", placeholder: label, "aria-label": label };
  const input = el("input", { ...attributes, value, autocomplete: "off" });
  input.oninput = () => changed(input.value.trim());
  return input;
}

/**
 * @param {string} search
 * @param {...string} names
 */
export function matches(search, ...names) {
  return names.some((name) => name.toLowerCase().includes(search.toLowerCase()));
}

/**
 * Radio buttons in a row.
 * @param {string} legend
 * @param {Record<string, string>} labels By value.
 * @param {string} chosen
 * @param {(value: string) => void} changed
 */
export function segments(legend, labels, chosen, changed) {
  const name = legend.toLowerCase().replaceAll(" ", "-");
  const options = Object.entries(labels).map(([value, label]) => {
    const attributes = { type: "radio", name, id: `${name}-${value}`, checked: value === chosen };
    return el("label", {}, el("input", { ...attributes, onchange: () => changed(value) }), label);
  });
  const row = el("div", { class: "segments" }, options);
  return el("fieldset", { class: "field" }, el("legend", {}, legend), row);
}

/**
 * @param {string} className
 * @param {() => void} submitted
 * @param {...(Child | Child[])} content
 */
export function form(className, submitted, ...content) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submitted();
  };
  return el("form", { class: className, onsubmit }, ...content);
}
