// The node-redis and ioredis lines of docs/clients.md, read from the page. Argument: the topology.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Cluster, Command, Redis } from "ioredis";
import { createClient, createCluster } from "redis";

const topology = process.argv[2];
const url = process.env.REDIS_URL!;
const page = readFileSync("docs/clients.md", "utf8");

async function runDocumentedCall(name: string, client: unknown) {
  const row = new RegExp(`^\\| ${name} \\| (?:either|${topology}) \\| \`(.*)\` \\|$`, "m");
  // oxlint-disable-next-line no-eval -- The code under test is a line of the manual.
  const call = eval(`async (client, key, Command) => ${page.match(row)![1]}`);
  for (let keyIndex = 0; keyIndex < 20; keyIndex++) {
    const results = [];
    while (results.length < 6) results.push(await call(client, `${name}:${keyIndex}`, Command));
    assert.deepEqual(results, [true, true, true, true, true, false]);
  }
}

/** The MOVED error counters of `nodes`, or null if every command was routed correctly. */
async function getRedirectCounts(nodes: Redis[]) {
  const reports = await Promise.all(nodes.map((node) => node.info("errorstats")));
  return reports.join("").match(/errorstat_MOVED.*/g);
}

const isCluster = topology === "a cluster";
const nodeRedis = isCluster ? createCluster({ rootNodes: [{ url }] }) : createClient({ url });
await nodeRedis.connect();
await runDocumentedCall("node-redis", nodeRedis);
await nodeRedis.close();

const ioredis = isCluster ? new Cluster([url]) : new Redis(url);
await runDocumentedCall("ioredis", ioredis);
if (ioredis instanceof Cluster) assert.equal(await getRedirectCounts(ioredis.nodes()), null);
ioredis.disconnect();

console.log("passed");
