// The Undo page: the SQL that takes one commit back, and how to run it. The console never runs it, and
// offers it to copy or download only if it has all of it.

/** @import { UndoPart } from "../api/types.js" */
/** @import { Script } from "../api/undo.js" */
/** @import { Context, View } from "../main.js" */
import { isRetryable } from "../api/client.js";
import { MOST_BYTES, readUndo } from "../api/undo.js";
import { el, patch } from "../ui/dom.js";
import { count, shellWord, size } from "../ui/format.js";
import { empty, failure, heading, notice, prose } from "../ui/parts.js";
import { toLsn } from "../ui/places.js";
import { link, reopen } from "../ui/route.js";
import { showText } from "../ui/values.js";

const SHOWN_CHARACTERS = 20_000;

/** @type {Record<string, string>} By dialect. */
const CLIENTS = {
  PostgreSQL: "psql -X -v ON_ERROR_STOP=1 -f undo.sql ...",
  MySQL: "mysql ... < undo.sql",
};

/**
 * @param {Context} context
 * @returns {View}
 */
export function undoPage({ params, signal }) {
  const title = heading("Undo script", "The SQL that takes one commit back. The console never runs it.");
  const database = params.get("database") ?? "main";
  const lsn = toLsn(params.get("lsn") ?? "");
  if (!lsn) {
    return { content: [title, empty("Name a commit", "Follow “Undo script” on the Changes page.")] };
  }
  const href = link("changes", { database, from: lsn, to: lsn });
  const commit = el("p", {}, "Commit ", el("a", { class: "lsn", href }, lsn), ` of database ${database}`);
  const found = el("section", { class: "stack", "aria-label": "Results" });
  patch(found, el("p", { class: "loading" }, "Writing the script…"));
  readUndo(database, lsn, signal).then(
    (script) => patch(found, showScript(database, lsn, script, signal)),
    (error) => found.replaceChildren(failure(error, isRetryable(error) ? reopen : undefined)),
  );
  return { content: [title, commit, found] };
}

/**
 * @param {string} database
 * @param {string} lsn
 * @param {Script} script
 * @param {AbortSignal} signal
 */
function showScript(database, lsn, { first, whole }, signal) {
  const tooLarge = `The script is too large for the console, which reads ${size(MOST_BYTES)}. Get it with the command below.`;
  const text = whole ?? first?.sql;
  const isAllShown = whole !== undefined && whole.length <= SHOWN_CHARACTERS;
  const name = isAllShown ? "The script" : "The start of the script";
  const rest = whole ? "Copy and Download give all of it." : "Do not run it.";
  return [
    first && showFacts(database, first),
    ...(first?.notes ?? []).map((text) => notice("warning", el("span", {}, prose(text)))),
    whole === undefined && el("p", { class: "notice warning", role: "status" }, tooLarge),
    showCommands(database, lsn, first, whole !== undefined),
    text &&
      el(
        "section",
        { class: "card stack script" },
        el("div", { class: "bar" }, el("h2", {}, name), whole && offer(whole, signal)),
        !isAllShown && el("p", { class: "muted" }, `This is not the whole script. ${rest}`),
        el("pre", { role: "region", "aria-label": name, tabindex: 0 }, showText(text, SHOWN_CHARACTERS)),
      ),
  ];
}

/**
 * @param {string} database
 * @param {UndoPart} part
 */
function showFacts(database, { source, dialect, rows }) {
  const facts = {
    "Rows put back": count(rows),
    Dialect: dialect,
    "Run it in": source
      ? `The database of source ${source}, not in Sillage`
      : `Sillage, database ${database}`,
  };
  const each = Object.entries(facts).map(([name, text]) =>
    el("div", {}, el("dt", {}, name), el("dd", {}, text)),
  );
  return el("dl", { class: "card facts" }, each);
}

/**
 * @param {string} database
 * @param {string} lsn
 * @param {UndoPart | undefined} part
 * @param {boolean} isOffered
 */
function showCommands(database, lsn, part, isOffered) {
  // After a space, a name that starts with a dash would be taken for an option.
  const undo = `sillage --database${database.startsWith("-") ? "=" : " "}${shellWord(database)} undo ${lsn}`;
  /** @type {(words: string, command: string) => HTMLElement} */
  const step = (words, command) => el("li", {}, el("p", {}, words), el("code", {}, command));
  const client = part && CLIENTS[part.dialect];
  const steps = [
    step(isOffered ? "Download the script, or save it with:" : "Save the script:", `${undo} > undo.sql`),
    part?.source === "" && step("Read it, then take the commit back:", `${undo} --apply`),
    client && step("Read it, then run it, with the source's connection options for the dots:", client),
  ];
  return el(
    "section",
    { class: "card stack script" },
    el("h2", {}, "How to run it"),
    el("ol", { class: "stack" }, steps),
  );
}

/**
 * @param {string} whole
 * @param {AbortSignal} signal
 */
function offer(whole, signal) {
  const file = new Blob([whole], { type: "application/sql" });
  const href = URL.createObjectURL(file);
  signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  const said = el("span", { class: "muted", role: "status" }, size(file.size));
  const onclick = async () => {
    said.textContent = (await copy(whole)) ? "Copied" : "The browser refused to copy. Download it.";
  };
  return el(
    "div",
    { class: "buttons" },
    said,
    el("button", { type: "button", onclick }, "Copy"),
    el("a", { class: "button", href, download: "undo.sql" }, "Download"),
  );
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that came over plain HTTP from another machine has only the older way.
    const fill = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  }
}
