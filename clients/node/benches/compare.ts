// Compares the package with rate-limiter-flexible and, given PEER_BLOOM, with RedisBloom.

import assert from "node:assert/strict";
import { Redis } from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { createClient } from "redis";
import { BloomFilter, RateLimiter } from "../src/index.ts";
import { HOST, Server } from "../tests/servers.ts";

const ROUND_COUNT = 5;
const CALLS_IN_FLIGHT = 500;
const DECISION_COUNT = 50_000;
const LOOKUP_COUNT = 1000;
const KEYS = Array.from({ length: 10_000 }, (_, index) => `user:${index}`);
const ITEMS = Array.from(
  { length: 200_000 },
  (_, index) => `item:${String(index).padStart(11, "0")}`,
);
/** Half of them are present. */
const CANDIDATES = ITEMS.slice(99_750, 100_250);

type Workload = [server: Server, run: () => Promise<void>];

async function getCpuSeconds(server: Server): Promise<number> {
  const serverTimes = String(await server.query("INFO", "cpu")).matchAll(
    /used_cpu_(?:sys|user):(\S+)/g,
  );
  const { user, system } = process.cpuUsage();
  return serverTimes.reduce((sum, match) => sum + Number(match[1]), (user + system) / 1e6);
}

/** Prints the median of alternating rounds, after one round of warm-up. */
async function compareWorkloads(
  name: string,
  count: number,
  workloads: [Workload, Workload],
): Promise<void> {
  const samples = workloads.map(() => ({ wall: [] as number[], cpu: [] as number[] }));
  for (let round = 0; round <= ROUND_COUNT; round++) {
    for (const [index, [server, run]] of workloads.entries()) {
      const [startCpu, startTime] = [await getCpuSeconds(server), performance.now()];
      await run();
      samples[index].wall.push((performance.now() - startTime) / 1000);
      samples[index].cpu.push((await getCpuSeconds(server)) - startCpu);
    }
  }
  const getMedian = (values: number[]) =>
    values.slice(1).toSorted((a, b) => a - b)[ROUND_COUNT >> 1];
  const [wall, peerWall] = samples.map((sample) => getMedian(sample.wall));
  const [cpu, peerCpu] = samples.map((sample) => getMedian(sample.cpu));
  const rates = `${Math.round(count / wall)}/s against ${Math.round(count / peerWall)}/s`;
  console.log(
    `${name}: ${rates}, ${(peerWall / wall).toFixed(2)}x (by CPU time ${(peerCpu / cpu).toFixed(2)}x)`,
  );
}

function buildDecisions(server: Server, decide: (key: string) => Promise<boolean>): Workload {
  async function runDecisions(): Promise<void> {
    await server.query("FLUSHALL");
    let callCount = 0;
    async function runWorker(): Promise<void> {
      while (callCount < DECISION_COUNT) assert(await decide(KEYS[callCount++ % KEYS.length]));
    }
    await Promise.all(Array.from({ length: CALLS_IN_FLIGHT }, runWorker));
  }
  return [server, runDecisions];
}

function buildLookups(server: Server, lookUp: () => Promise<unknown[]>): Workload {
  async function runLookups(): Promise<void> {
    for (let index = 0; index < LOOKUP_COUNT; index++) assert((await lookUp())[0]);
  }
  return [server, runLookups];
}

using server = await Server.start();
const nodeRedis = await createClient({ socket: { host: HOST, port: server.port } }).connect();
const ioredis = new Redis(server.port, HOST);
for (const [name, storeClient] of Object.entries({ "node-redis": nodeRedis, ioredis })) {
  const limiter = new RateLimiter(storeClient, { rules: "1m 100" });
  const peer = new RateLimiterRedis({
    storeClient,
    useRedisPackage: storeClient === nodeRedis,
    points: 100,
    duration: 60,
  });
  await compareWorkloads(
    `allow, 500 in flight, against rate-limiter-flexible (${name})`,
    DECISION_COUNT,
    [
      buildDecisions(server, async (key) => (await limiter.allow(key)).allowed),
      buildDecisions(server, async (key) => (await peer.consume(key)).remainingPoints >= 0),
    ],
  );
}

if (process.env.PEER_BLOOM) {
  using peerServer = await Server.start({ module: process.env.PEER_BLOOM });
  const peer = await createClient({ socket: { host: HOST, port: peerServer.port } }).connect();
  for (const client of [nodeRedis, peer]) {
    await client.bf.reserve("seen", 0.01, 100_000);
    await client.bf.mAdd("seen", ITEMS.slice(0, 100_000));
  }
  const seen = new BloomFilter(nodeRedis, "seen");
  await compareWorkloads(
    "containsMany of 500, against bf.mExists on RedisBloom (node-redis)",
    LOOKUP_COUNT,
    [
      buildLookups(server, () => seen.containsMany(CANDIDATES)),
      buildLookups(peerServer, () => peer.bf.mExists("seen", CANDIDATES)),
    ],
  );
  peer.destroy();
} else {
  console.log("containsMany: skipped, because PEER_BLOOM is not set");
}
nodeRedis.destroy();
ioredis.disconnect();
