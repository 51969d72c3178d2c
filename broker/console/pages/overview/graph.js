// One database's flow as a graph of four lanes: writers, tables, instances and readers. An edge only
// joins a lane to the next. Of a large graph a part is drawn: what is in trouble, and what feeds it.

/** @import { DatabaseOverview, JobEntry, JobStatus, Problem } from "../../api/types.js" */
/** @import { Tone } from "../../ui/parts.js" */
import { seconds } from "../../api/time.js";
import { count, counted, rate, size, span, word } from "../../ui/format.js";
import { matches } from "../../ui/parts.js";
import { link } from "../../ui/route.js";
import { lagText, problemFinder, readersOf, toneOf, urgency } from "../consumers/readers.js";

const PER_LANE = 8;
const HOSTED = "writer";

/**
 * @typedef {object} Box
 * @property {string} id Unique in its graph.
 * @property {string} name
 * @property {string} detail
 * @property {string[]} inputs The ids of the boxes that feed it.
 * @property {Tone} tone
 * @property {number} weight Among boxes of one urgency, the heavier is drawn first.
 * @property {string} [state]
 * @property {string} [href]
 * @property {boolean} [flowing]
 */

/**
 * @param {DatabaseOverview} database
 * @param {Problem[]} problems
 * @returns {Box[][]}
 */
export function graphOf(database, problems) {
  const worst = problemFinder(database, problems);
  const capture = worst("SUBJECT_CAPTURE", "");
  /** @type {Map<string, Box>} */
  const tables = new Map();
  const instances = database.instances.map(({ instance, source, changesPerSecond }) => {
    const { schema } = instance;
    const name = `${schema.tableSchema}.${schema.tableName}`;
    const id = `table ${JSON.stringify([schema.tableSchema, schema.tableName])}`;
    const flowing = changesPerSecond > 0;
    const shared = { weight: Number(instance.changes), flowing };
    const keyed = schema.key.length > 0;
    tables.set(id, {
      ...shared,
      id,
      name,
      detail: keyed ? `Key ${schema.key.join(", ")}` : "No key",
      inputs: [source ? `source ${source}` : HOSTED],
      tone: "neutral",
      ...(keyed && { href: link("history", { database: database.name, instance: schema.instance }) }),
    });
    return {
      ...shared,
      id: `instance ${schema.instance}`,
      name: schema.instance,
      state: `${rate(changesPerSecond)}/s`,
      detail: `${count(instance.changes)} kept · ${size(instance.bytes)}`,
      inputs: [id],
      tone: capture ? toneOf(capture) : /** @type {Tone} */ ("neutral"),
      href: link("changes", { database: database.name, instance: schema.instance }),
    };
  });
  return [writers(database, worst), [...tables.values()], instances, readers(database, problems)];
}

/**
 * @param {DatabaseOverview} database
 * @param {ReturnType<typeof problemFinder>} worst
 * @returns {Box[]}
 */
function writers({ instances, jobs }, worst) {
  const sources = new Map(jobs.filter(({ job }) => job.source).map((entry) => [entry.job.name, entry]));
  const names = new Set([...instances.map(({ source }) => source), ...sources.keys()]);
  return [...names].sort().map((name) => {
    const box = { inputs: [], weight: 0, tone: /** @type {Tone} */ ("neutral") };
    if (!name) return { ...box, id: HOSTED, name: "Applications", detail: "Writing by SQL or the API" };
    const status = sources.get(name)?.status;
    const problem = worst("SUBJECT_SOURCE", name);
    return {
      ...box,
      id: `source ${name}`,
      name,
      detail: sourcePace(status) ?? `${system(sources.get(name))} source`,
      ...(status && { state: word(status.state), tone: "good" }),
      ...(problem && { tone: toneOf(problem) }),
    };
  });
}

/**
 * @param {DatabaseOverview} database
 * @param {Problem[]} problems
 * @returns {Box[]}
 */
function readers(database, problems) {
  const running = readersOf(database, problems);
  const boxes = running.map(({ consumer, name, isSync, job, tone, state }) => ({
    id: `reader ${consumer.name}`,
    name,
    state,
    detail: isSync
      ? `${system(job)} sync · ${syncPace(job, consumer.lagChanges) ?? lagText(consumer)}`
      : lagText(consumer),
    inputs: consumer.instances.map((instance) => `instance ${instance}`),
    tone,
    // In whole minutes, so that the choice does not change with each refresh.
    weight: Math.floor(seconds(consumer.lagTime) / 60),
    href: link("consumers", { search: consumer.name }),
    flowing: tone === "good",
  }));
  // A sync has no consumer before its first copy begins.
  const worst = problemFinder(database, problems);
  const starting = database.jobs
    .filter((entry) => entry.job.sync && !running.some(({ job }) => job === entry))
    .map((entry) => {
      const { name } = entry.job;
      const problem = worst("SUBJECT_SYNC", name);
      const state = entry.status ? word(entry.status.state) : "";
      const tone = problem ? toneOf(problem) : /** @type {Tone} */ ("neutral");
      return {
        id: `sync ${name}`,
        name,
        state,
        detail: `${system(entry)} sync`,
        inputs: [],
        tone,
        weight: 0,
      };
    });
  return [...boxes, ...starting];
}

/**
 * A source that is not connected knows only an old lag, which would reassure for no reason.
 * @param {JobStatus | undefined} status
 */
function sourcePace(status) {
  if (!status || !/COPYING|FOLLOWING|HEALING/.test(status.state)) return undefined;
  const lag = seconds(status.lagTime) > 0 ? span(seconds(status.lagTime)) : size(status.lagBytes ?? 0);
  return `${rate(status.rowsPerSecond)} rows/s${status.lagBytes ? ` · ${lag} behind` : ""}`;
}

/** @param {JobEntry | undefined} entry */
function system(entry) {
  /** @type {Record<string, string>} */
  const kinds = {
    sqlite: "SQLite",
    mysql: "MySQL",
    mariadb: "MariaDB",
    sillage: "Sillage",
    postgres: "PostgreSQL",
    postgresql: "PostgreSQL",
    iceberg: "Iceberg",
    "iceberg+http": "Iceberg",
    "iceberg+https": "Iceberg",
    http: "Webhook",
    https: "Webhook",
  };
  return kinds[entry?.job.connection.url.split(":")[0] ?? ""] ?? "A";
}

/**
 * @param {JobEntry | undefined} entry
 * @param {string} lagChanges
 */
function syncPace(entry, lagChanges) {
  const perSecond = entry?.status?.rowsPerSecond ?? 0;
  if (perSecond === 0 || seconds(entry?.status?.lagTime) >= 5) return undefined;
  return `${rate(perSecond)} rows/s · ${count(lagChanges)} waiting`;
}

/**
 * The ids of some boxes, of all that feed them, and of all that they feed.
 * @param {Box[][]} lanes
 * @param {(box: Box) => boolean} chosen
 */
export function pathsThrough(lanes, chosen) {
  const boxes = lanes.flat();
  const down = new Set(boxes.filter(chosen).map(({ id }) => id));
  const up = new Set(down);
  for (const { id, inputs } of boxes) if (inputs.some((input) => down.has(input))) down.add(id);
  for (const { id, inputs } of boxes.toReversed()) if (up.has(id)) for (const input of inputs) up.add(input);
  return new Set([...down, ...up]);
}

/** @typedef {{boxes: Box[], more: string}} Lane What is drawn, and a count of what is not. */

/**
 * @param {Box[][]} lanes
 * @param {string} search
 * @returns {Lane[]}
 */
export function partToDraw(lanes, search) {
  const named = (/** @type {Box} */ box) => matches(search, box.name);
  const found = pathsThrough(lanes, named);
  /** @type {Map<string, number>} For each input of a drawn box, the urgency of the worst that it feeds. */
  const needed = new Map();
  const drawn = lanes.toReversed().map((lane) => {
    const all = lane.filter(({ id }) => found.has(id));
    const need = (/** @type {Box} */ box) => Math.max(urgency(box), needed.get(box.id) ?? 0);
    const ranked = all.toSorted(
      (one, other) =>
        Number(named(other)) - Number(named(one)) ||
        need(other) - need(one) ||
        Number(needed.has(other.id)) - Number(needed.has(one.id)) ||
        other.weight - one.weight,
    );
    const kept = new Set(ranked.slice(0, PER_LANE));
    for (const box of kept) {
      for (const id of box.inputs) needed.set(id, Math.max(need(box), needed.get(id) ?? 0));
    }
    const left = all.length - kept.size;
    return {
      boxes: all.filter((box) => kept.has(box)),
      more: left > 0 ? `and ${counted(left, "other")}` : "",
    };
  });
  return untangle(drawn.reverse());
}

/**
 * Orders each lane by where its inputs are, so that few edges cross.
 * @param {Lane[]} lanes
 */
function untangle(lanes) {
  /** @type {Map<string, number>} */
  const rows = new Map();
  const centre = (/** @type {Box} */ box) => {
    const known = box.inputs.flatMap((id) => rows.get(id) ?? []);
    return known.length > 0 ? known.reduce((sum, row) => sum + row) / known.length : PER_LANE;
  };
  for (const { boxes } of lanes) {
    boxes.sort((one, other) => centre(one) - centre(other));
    for (const [row, { id }] of boxes.entries()) rows.set(id, row);
  }
  return lanes;
}
