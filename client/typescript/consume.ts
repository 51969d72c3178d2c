// Prints the changes of a capture instance, as a named consumer. It commits each page after
// printing it, so a later run goes on from there, and a crash repeats at most that page.

import { parseArgs, promisify } from "node:util";
import type { requestCallback } from "@grpc/grpc-js";
import { connect, login } from "./connect.js";
import type { Page__Output as Page } from "./generated/sillage/v1/Page.js";
import type { PullResponse__Output as PullResponse } from "./generated/sillage/v1/PullResponse.js";
import type { Value__Output as Value } from "./generated/sillage/v1/Value.js";

const print = promisify<string, void>(process.stdout.write.bind(process.stdout));

function call<Answer>(start: (done: requestCallback<Answer>) => void): Promise<Answer> {
  return new Promise((resolve, reject) => {
    start((error, answer) => (error ? reject(error) : resolve(answer as Answer)));
  });
}

async function consume(name: string, instance: string, follow: boolean) {
  const [consumers, metadata] = [connect(), login()];
  const create = { name, instances: [instance], start: { oldest: {} }, ifNotExists: true };
  await call((done) => consumers.createConsumer(create, metadata, done));
  const { lease } = await call<{ lease: string }>((done) =>
    consumers.acquireConsumer({ name }, metadata, done),
  );
  const pull = { name, lease, wait: follow ? { seconds: 30 } : null };
  for (let more = true; more || follow; ) {
    const { page } = await call<PullResponse>((done) => consumers.pull(pull, metadata, done));
    if (!page) throw new Error("the answer has no page; check that the endpoint is Sillage");
    await print(describe(page));
    const commit = { name, lease, position: page.position };
    await call((done) => consumers.commitPosition(commit, metadata, done));
    more = page.more;
  }
  consumers.close();
}

/**
 * A line for each change, with the row after it or, for a delete, before it. A gap event has no row,
 * and comes only once the consumer has accepted it: until then, the pull fails.
 */
function describe(page: Page): string {
  const columns = new Map(page.schemas.map((schema) => [schema.id, schema.columns]));
  const lines = page.changes.map((change) => {
    const cells = ((change.after ?? change.before)?.values ?? []).map(
      (value, place) => ` ${columns.get(change.schemaId)?.[place]?.name}=${text(value)}`,
    );
    if (change.gap) {
      const { fromPosition, toPosition, cause } = change.gap;
      cells.push(` from="${fromPosition}" to="${toPosition}" cause=${JSON.stringify(cause)}`);
    }
    return `${change.lsn} ${change.kind.replace("CHANGE_KIND_", "")}${cells.join("")}\n`;
  });
  return lines.join("");
}

function text(value: Value): string {
  if (value.kind === "textValue") return JSON.stringify(value.textValue);
  if (value.kind === "bytesValue") return `0x${value.bytesValue?.toString("hex")}`;
  return value.kind ? String(value[value.kind]) : "NULL";
}

try {
  const { values, positionals } = parseArgs({
    options: { follow: { type: "boolean", default: false } },
    allowPositionals: true,
  });
  const [name, instance, ...rest] = positionals;
  if (!name || !instance || rest.length > 0) {
    throw new Error("usage: consume [--follow] CONSUMER INSTANCE");
  }
  await consume(name, instance, values.follow);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
}
