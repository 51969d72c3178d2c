// A reader is a named consumer, together with its sync if it is a sync's, and the node's verdict on
// it. The Overview and the Consumers page both go by this, so they cannot disagree.

/** @import { Consumer, DatabaseOverview, JobEntry, Problem } from "../../api/types.js" */
/** @import { Tone } from "../../ui/parts.js" */
import { seconds } from "../../api/time.js";
import { counted, span, word } from "../../ui/format.js";

const SYNC_PREFIX = "sync.";

/**
 * @typedef {object} Reader
 * @property {DatabaseOverview} database
 * @property {Consumer} consumer
 * @property {string} name Without the prefix of a sync's.
 * @property {boolean} isSync
 * @property {JobEntry | undefined} job Absent too if the user may not see jobs.
 * @property {Problem | undefined} problem The worst.
 * @property {Tone} tone
 * @property {string} state
 */

/**
 * @param {DatabaseOverview} database
 * @param {Problem[]} problems
 * @returns {Reader[]}
 */
export function readersOf(database, problems) {
  const worst = problemFinder(database, problems);
  return database.consumers.map((consumer) => {
    const isSync = consumer.name.startsWith(SYNC_PREFIX);
    const name = isSync ? consumer.name.slice(SYNC_PREFIX.length) : consumer.name;
    const job = isSync ? database.jobs.find(({ job }) => job.sync && job.name === name) : undefined;
    const problem =
      (isSync ? worst("SUBJECT_SYNC", name) : undefined) ?? worst("SUBJECT_CONSUMER", consumer.name);
    const state = stateOf(consumer, job, problem);
    const calm = state === "Paused" ? "warning" : state === "Behind" ? "neutral" : "good";
    const tone = consumer.problem ? "error" : problem ? toneOf(problem) : calm;
    return { database, consumer, name, isSync, job, problem, tone, state };
  });
}

/**
 * @param {Consumer} consumer
 * @param {JobEntry | undefined} job
 * @param {Problem | undefined} problem
 */
function stateOf(consumer, job, problem) {
  if (consumer.gap) return "Waits at a gap";
  if (consumer.problem) return "Cannot go on";
  if (consumer.paused) return "Paused";
  if (job?.status && job.status.state !== "JOB_STATE_FOLLOWING") return word(job.status.state);
  if (consumer.lagChanges === "0") return "Caught up";
  // A reader at work always has a moment's changes waiting.
  return !problem && seconds(consumer.lagTime) < 5 ? "Keeping up" : "Behind";
}

/**
 * Looks up the worst problem of a subject in a database.
 * @param {DatabaseOverview} database
 * @param {Problem[]} problems The worst first.
 * @returns {(subject: string, name: string) => Problem | undefined}
 */
export function problemFinder(database, problems) {
  const own = problems.filter((problem) => problem.database === database.name);
  const bySubject = Map.groupBy(own, ({ subject, name }) => `${subject} ${name}`);
  return (subject, name) => bySubject.get(`${subject} ${name}`)?.[0];
}

/**
 * @param {Problem} problem
 * @returns {Tone}
 */
export function toneOf(problem) {
  return problem.severity === "SEVERITY_ERROR" ? "error" : "warning";
}

/**
 * Higher for what needs attention sooner.
 * @param {{tone: Tone}} subject
 */
export function urgency({ tone }) {
  return tone === "error" ? 2 : tone === "warning" ? 1 : 0;
}

/** @param {Consumer} consumer */
export function hasLostPlace({ problem, gap }) {
  return Boolean(problem) && !gap;
}

/** @param {Consumer} consumer */
export function isGroup({ topics }) {
  return topics.length > 0;
}

/** @param {Consumer} consumer */
export function backlog(consumer) {
  return counted(consumer.lagChanges, isGroup(consumer) ? "record" : "change");
}

/** @param {Consumer} consumer */
export function lagText(consumer) {
  if (consumer.lagChanges === "0") return "Nothing waiting";
  return `${backlog(consumer)} · ${span(seconds(consumer.lagTime))}`;
}
